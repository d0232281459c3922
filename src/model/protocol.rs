//! What differs between the APIs.

use serde_json::Value;

use super::{
    anthropic::Anthropic,
    bill::Charge,
    chat::{Message, ToolCall},
    chat_completions::ChatCompletions,
    completion::Completion,
    json::text,
    paragraphs::Paragraphs,
    request::Request,
    responses::Responses,
    settings::Api,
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
    fn add_event(&self, event: Value, stream: &mut Stream);
    /// Returns the input and output tokens of a body, which may be incomplete or hold an error.
    fn tokens(&self, body: &Value) -> (u64, u64);
    /// Returns a body's tokens by model.
    fn charges(&self, body: &Value) -> Vec<Charge> {
        let (input_tokens, output_tokens) = self.tokens(body);
        vec![Charge { model: text(&body["model"]).into(), input_tokens, output_tokens }]
    }
    /// Reads a whole body, or returns `None` if it is not a reply. `sent` is the request's body.
    fn read(&self, body: &Value, sent: &Value) -> Option<Completion>;
    /// Whether a turn's data still says what its message does, so that it can be sent in the message's place.
    fn agrees(&self, turn: &Value, message: &Message) -> bool {
        self.read(turn, &Value::Null).is_some_and(|said| {
            let meaning = |call: &ToolCall| (call.name.clone(), call.object());
            message.says(&said.text) && said.calls.iter().map(meaning).eq(message.tool_calls.iter().map(meaning))
        })
    }
}

/// A streamed reply is put together as the body that the server would have sent whole, so both are read in one way.
#[derive(Default)]
pub struct Stream {
    pub body: Value,
    /// Whether the closing event has come.
    pub is_closed: bool,
    /// The text so far.
    pub said: Paragraphs,
}
