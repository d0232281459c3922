//! Chat models over HTTP.

mod adjustments;
mod anthropic;
mod bill;
mod chat;
mod chat_completions;
mod client;
mod completion;
mod deltas;
mod endpoint;
mod failure;
mod http;
mod json;
mod omissions;
mod openai_urls;
mod paragraphs;
mod protocol;
mod rate_limit;
mod request;
mod response;
mod responses;
mod schemas;
mod secrets;
mod settings;
mod sse;

pub use bill::{Bill, Charge};
pub use chat::Prompt;
pub use client::Client;
