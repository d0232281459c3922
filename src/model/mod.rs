//! Chat models over HTTP.

mod anthropic;
mod chat;
mod client;
mod endpoint;
mod failure;
mod http;
mod openai;
mod protocol;
mod rate_limit;
mod secrets;
mod sse;

pub use chat::{Prompt, Reply};
pub use client::{Client, Settings};
