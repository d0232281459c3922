//! Prompts and replies, in no provider's format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    json::{parse, text_of},
    settings::Api,
};

#[derive(Default, Deserialize)]
pub struct Prompt {
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    pub schema: Option<Value>,
    /// A key that was fetched for this prompt, in place of the client's own.
    pub api_key: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    #[default]
    Assistant,
    Tool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub role: Role,
    /// Text, or a list of parts. Each API translates the parts that have the form of Chat Completions, and is sent any
    /// others unchanged.
    pub content: Value,
    pub tool_calls: Vec<ToolCall>,
    pub tool_call_id: Option<String>,
    /// Whether this is the result of a tool call that failed.
    pub is_error: bool,
    pub provider_data: Option<ProviderData>,
}

impl Message {
    /// Whether this is the message's text, apart from white space.
    pub fn says(&self, text: &str) -> bool {
        let visible = |text: &str| text.split_whitespace().collect::<String>();
        visible(&text_of(&self.content)) == visible(text)
    }
}

#[derive(Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    pub parameters: Value,
}

#[derive(Deserialize, Serialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON text, which a model may have got wrong.
    pub arguments: String,
}

impl ToolCall {
    pub fn object(&self) -> Value {
        arguments_object(&self.arguments)
    }
}

/// Only an object can be sent back, whatever the model wrote.
pub fn arguments_object(arguments: &str) -> Value {
    parse(arguments.as_bytes()).filter(Value::is_object).unwrap_or_else(|| Value::Object(Default::default()))
}

/// What a reply holds beyond its text and tool calls, and who made it. Runs store this, so its fields must stay.
#[derive(Deserialize, Serialize)]
pub struct ProviderData {
    pub api: Api,
    pub host: String,
    pub model: String,
    /// The data in the API's own form.
    pub turn: Value,
}

#[derive(Serialize)]
pub struct Reply {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    pub model: String,
    pub provider_data: Option<ProviderData>,
    /// What was left out of the request because the server refused it.
    pub warnings: Vec<String>,
}
