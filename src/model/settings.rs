//! What a chat client is made with.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Anthropic,
}

/// The type has no `Debug`, since it holds the key.
#[derive(Deserialize)]
pub struct Settings {
    /// Without one, the client starts with Chat Completions and may move to Responses.
    pub api: Option<Api>,
    pub model: String,
    pub base_url: Option<String>,
    pub api_key: Option<String>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
    /// The timeout, in milliseconds.
    pub timeout: u64,
    pub max_retries: u32,
    /// The least milliseconds between requests.
    pub interval: Option<u64>,
    pub headers: Vec<(String, String)>,
    pub options: Map<String, Value>,
}
