//! What differs between the APIs, and the reply that each of them fills in.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Settings,
    anthropic::Anthropic,
    chat::{Prompt, Reply, ToolCall},
    failure::RequestFailure,
    openai::OpenAi,
};
use crate::error::Error;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    OpenAi,
    Anthropic,
}

impl Api {
    pub fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::OpenAi => &OpenAi,
            Self::Anthropic => &Anthropic,
        }
    }
}

pub trait Protocol: Sync {
    /// The provider's own host.
    fn host(&self) -> &'static str;
    fn key_variable(&self) -> &'static str;
    /// The path of the chat endpoint under a base path that has no trailing slash.
    fn path(&self, base: &str) -> String;
    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)>;
    /// Builds a request's body. Fields that are null are not sent.
    fn body(&self, settings: &Settings, is_own_host: bool, prompt: &Prompt, streams: bool) -> Value;
    /// Reads a whole response, or returns `None` if the body is not a reply.
    fn read(&self, body: &Value) -> Option<PartialReply>;
    fn read_event(&self, event: &Value, partial: &mut PartialReply);
}

#[derive(Default)]
pub struct PartialReply {
    pub text: String,
    pub refusal: String,
    /// The tool calls, by their index in the stream.
    pub calls: IndexMap<u64, ToolCall>,
    pub input_tokens: u64,
    pub cache_tokens: [u64; 2],
    pub output_tokens: u64,
    pub model: String,
    /// Why the model stopped.
    pub reason: String,
    /// Whether the stream's closing event has come.
    pub is_closed: bool,
}

impl PartialReply {
    pub fn finish(self, asked_model: &str) -> Result<Reply, RequestFailure> {
        let reason = self.reason.as_str();
        if !self.refusal.is_empty() || matches!(reason, "refusal" | "content_filter") {
            let why = if self.refusal.is_empty() { reason } else { &self.refusal };
            return Err(RequestFailure::permanent(Error::ReplyRefused(format!("the model declined to answer: {why}"))));
        }
        if matches!(reason, "length" | "max_tokens" | "model_context_window_exceeded") {
            let advice = "raise max_tokens, or shorten the prompt";
            return Err(RequestFailure::permanent(Error::ReplyCutOff(format!(
                "the reply was cut off ({reason}); {advice}"
            ))));
        }
        if matches!(reason, "error" | "schema_enforcement_failed") {
            return Err(RequestFailure::transient(format!("the model stopped without a whole reply ({reason})")));
        }
        Ok(Reply {
            text: self.text,
            tool_calls: self.calls.into_values().map(completed).collect(),
            input_tokens: self.cache_tokens.into_iter().fold(self.input_tokens, u64::saturating_add),
            output_tokens: self.output_tokens,
            model: if self.model.is_empty() { asked_model.into() } else { self.model },
        })
    }
}

fn completed(mut call: ToolCall) -> ToolCall {
    if call.id.is_empty() {
        call.id = format!("call_{:016x}", getrandom::u64().expect("the system has randomness"));
    }
    if call.arguments.trim().is_empty() {
        call.arguments = "{}".into();
    }
    call
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Sets a field unless the value is empty, since later events omit or blank what earlier ones said.
pub fn update_text(field: &mut String, value: &Value) {
    if !text(value).is_empty() {
        *field = text(value).into();
    }
}

/// Replaces a count unless the value is missing or zero. Counts in a stream are running totals, so they are not added.
pub fn update_count(field: &mut u64, value: &Value) {
    *field = value.as_u64().filter(|count| *count > 0).unwrap_or(*field);
}
