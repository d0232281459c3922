//! What one request brought, and whether that is a finished reply.

use std::collections::HashSet;

use serde_json::Value;

use super::{chat::ToolCall, deltas, failure::RequestFailure, paragraphs::Paragraphs};
use crate::error::Error;

/// Any other reason means that the model was stopped early. Some servers give no reason at all.
const FINISHED: &[&str] =
    &["", "stop", "end_turn", "stop_sequence", "completed", "complete", "finished", "end", "eos", "eos_token"];
const CALLS_TOOLS: &[&str] = &["tool_calls", "tool_call", "tool_use", "function_call"];
const CUT_OFF: &[&str] =
    &["length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"];
const REFUSED: &[&str] = &["refusal", "content_filter", "safety", "recitation", "prohibited_content", "sensitive"];

#[derive(Default)]
pub struct Completion {
    pub text: String,
    pub refusal: String,
    pub calls: Vec<ToolCall>,
    /// The model's name as the server reported it, or else empty.
    pub model: String,
    /// Why the model stopped.
    pub reason: String,
    /// What has to be sent back with this reply, in the API's own form.
    pub turn: Value,
    /// Whether the text and the calls say all that `turn` does.
    pub is_plain: bool,
}

impl Completion {
    /// Adds a call with an id of its own, since a result finds its call by the id. Returns that id.
    pub fn add_call(&mut self, id: &str, name: &str, arguments: &Value) -> String {
        let taken: HashSet<_> = self.calls.iter().map(|call| call.id.as_str()).chain([""]).collect();
        let id = if taken.contains(id) {
            format!("call_{:016x}", getrandom::u64().expect("the system has randomness"))
        } else {
            id.into()
        };
        let arguments = match arguments {
            Value::String(text) if !text.trim().is_empty() => text.clone(),
            Value::String(_) | Value::Null => "{}".into(),
            parsed => parsed.to_string(),
        };
        self.calls.push(ToolCall { id: id.clone(), name: name.into(), arguments });
        id
    }

    /// Whether the server has paused a long turn, and goes on with it when it is sent back.
    pub fn is_paused(&self) -> bool {
        self.reason == "pause_turn" && self.calls.is_empty()
    }

    /// Joins a paused turn and its continuation.
    pub fn followed_by(mut self, next: Self) -> Self {
        deltas::extend(&mut self.turn, next.turn);
        let mut said = Paragraphs::after(self.text);
        said.push(&next.text);
        Self { text: said.text, turn: self.turn, is_plain: false, ..next }
    }

    /// Returns the completion if it is finished or paused.
    pub fn checked(self) -> Result<Self, RequestFailure> {
        let (given, reason) = (&self.reason, self.reason.to_lowercase());
        // Gemini adds the cause after a colon.
        let is_one_of = |reasons: &[&str]| reasons.contains(&reason.split(':').next().unwrap_or_default());
        if !self.refusal.is_empty() || is_one_of(REFUSED) {
            let why = if self.refusal.is_empty() { given } else { &self.refusal };
            return Err(RequestFailure::permanent(Error::ReplyRefused(format!("the model declined to answer: {why}"))));
        }
        if is_one_of(CUT_OFF) {
            let message = format!("the reply was cut off ({given}); raise max_tokens, or shorten the prompt");
            return Err(RequestFailure::permanent(Error::ReplyCutOff(message)));
        }
        if is_one_of(CALLS_TOOLS) && self.calls.is_empty() {
            return Err(RequestFailure::transient(format!(
                "the model stopped to call a tool ({given}), but named none"
            )));
        }
        if is_one_of(FINISHED) || is_one_of(CALLS_TOOLS) || reason == "pause_turn" {
            return Ok(self);
        }
        Err(RequestFailure::transient(format!("the model stopped without a whole reply ({given})")))
    }
}
