//! Chat models over HTTP.

mod anthropic;
mod chat;
mod client;
mod endpoint;
mod events;
mod failure;
mod http;
mod openai;
mod pace;
mod protocol;
mod secrets;

pub use chat::{Prompt, Reply};
pub use client::{Client, Settings};
