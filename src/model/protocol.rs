//! What differs between the APIs.

use serde_json::Value;

use super::{
    anthropic::Anthropic, chat_completions::ChatCompletions, completion::Completion, request::Request,
    responses::Responses, settings::Api,
};

impl Api {
    pub fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::Chat => &ChatCompletions,
            Self::Responses => &Responses,
            Self::Anthropic => &Anthropic,
        }
    }
}

pub trait Protocol: Sync {
    /// Builds a request's body, with the client's options in it.
    fn body(&self, request: &Request) -> Value;
    /// Adds an event to the stream, and returns the text that it brings.
    fn add_event(&self, event: Value, stream: &mut Stream) -> String;
    /// Returns the input and output tokens of a body, which may be incomplete or hold an error.
    fn tokens(&self, body: &Value) -> (u64, u64);
    /// Reads a whole body, or returns `None` if it is not a reply. `sent` is the request's body.
    fn read(&self, body: &Value, sent: &Value) -> Option<Completion>;
}

/// A streamed reply is put together as the body that the server would have sent whole, so both are read in one way.
#[derive(Default)]
pub struct Stream {
    pub body: Value,
    /// Whether the closing event has come.
    pub is_closed: bool,
}
