//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{
    Settings,
    chat::{Message, Prompt, Role, Tool},
    protocol::{PartialReply, Protocol, text, update_count, update_text},
};

/// The API requires a limit, and every model accepts this one.
const MAX_TOKENS: u32 = 4096;

pub struct Anthropic;

impl Protocol for Anthropic {
    fn host(&self) -> &'static str {
        "api.anthropic.com"
    }

    fn key_variable(&self) -> &'static str {
        "ANTHROPIC_API_KEY"
    }

    fn path(&self, base: &str) -> String {
        let root = base.strip_suffix("/v1/messages").or(base.strip_suffix("/v1")).unwrap_or(base);
        format!("{root}/v1/messages")
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        [("anthropic-version", "2023-06-01".into())]
            .into_iter()
            .chain(key.map(|key| ("x-api-key", key.into())))
            .collect()
    }

    fn body(&self, settings: &Settings, _: bool, prompt: &Prompt, streams: bool) -> Value {
        let (system, turns): (Vec<_>, Vec<_>) =
            prompt.messages.iter().partition(|message| message.role == Role::System);
        let system = system.iter().map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n\n");
        json!({
            "model": settings.model,
            "max_tokens": settings.max_tokens.unwrap_or(MAX_TOKENS),
            "system": (!system.is_empty()).then_some(system),
            "messages": messages(&turns),
            "temperature": settings.temperature,
            "tools": (!prompt.tools.is_empty()).then(|| prompt.tools.iter().map(tool).collect::<Value>()),
            "output_config": prompt.schema.as_ref().map(|schema| json!({"format": {"type": "json_schema", "schema": schema}})),
            "stream": streams.then_some(true),
        })
    }

    fn read(&self, body: &Value) -> Option<PartialReply> {
        let mut partial = PartialReply::default();
        for (index, block) in (0..).zip(body["content"].as_array()?) {
            begin(index, block, &mut partial);
        }
        absorb(body, &body["usage"], &mut partial);
        Some(partial)
    }

    fn read_event(&self, event: &Value, partial: &mut PartialReply) {
        let (index, delta) = (event["index"].as_u64().unwrap_or_default(), &event["delta"]);
        match text(&event["type"]) {
            "message_start" => absorb(&event["message"], &event["message"]["usage"], partial),
            "content_block_start" => begin(index, &event["content_block"], partial),
            "content_block_delta" => match partial.calls.get_mut(&index) {
                Some(call) => call.arguments += text(&delta["partial_json"]),
                None => partial.text += text(&delta["text"]),
            },
            "message_delta" => absorb(delta, &event["usage"], partial),
            "message_stop" => partial.is_closed = true,
            _ => {}
        }
    }
}

fn messages(turns: &[&Message]) -> Vec<Value> {
    let result = |message: &&Message| json!({"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content});
    let turn = |group: &[&Message]| match group[0] {
        Message { role: Role::Tool, .. } => {
            Some(json!({"role": "user", "content": group.iter().map(result).collect::<Value>()}))
        }
        message if !message.tool_calls.is_empty() => Some(json!({"role": message.role, "content": blocks(message)})),
        // The API refuses a blank turn, though its models sometimes write one.
        Message { role: Role::Assistant, content, .. } if content.trim().is_empty() => None,
        message => Some(json!({"role": message.role, "content": message.content})),
    };
    turns.chunk_by(|one, next| one.role == Role::Tool && next.role == Role::Tool).filter_map(turn).collect()
}

fn blocks(message: &Message) -> Value {
    let said = (!message.content.trim().is_empty()).then(|| json!({"type": "text", "text": message.content}));
    let calls = message.tool_calls.iter().map(|call| {
        // Only an object can be sent back, whatever the model wrote.
        let input = serde_json::from_str(&call.arguments).ok().filter(Value::is_object).unwrap_or_else(|| json!({}));
        json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
    });
    said.into_iter().chain(calls).collect()
}

fn tool(tool: &Tool) -> Value {
    json!({"name": tool.name, "description": tool.description.as_deref().unwrap_or_default(), "input_schema": tool.parameters})
}

fn begin(index: u64, block: &Value, partial: &mut PartialReply) {
    match text(&block["type"]) {
        "text" => partial.text += text(&block["text"]),
        "tool_use" => {
            let call = partial.calls.entry(index).or_default();
            update_text(&mut call.id, &block["id"]);
            update_text(&mut call.name, &block["name"]);
            // A stream opens the block with `{}`, and the real text follows.
            if block["input"].as_object().is_some_and(|input| !input.is_empty()) {
                call.arguments = block["input"].to_string();
            }
        }
        _ => {}
    }
}

fn absorb(message: &Value, usage: &Value, partial: &mut PartialReply) {
    update_text(&mut partial.model, &message["model"]);
    update_text(&mut partial.reason, &message["stop_reason"]);
    if partial.reason == "refusal" {
        update_text(&mut partial.refusal, &message["stop_details"]["explanation"]);
    }
    update_count(&mut partial.input_tokens, &usage["input_tokens"]);
    update_count(&mut partial.cache_tokens[0], &usage["cache_creation_input_tokens"]);
    update_count(&mut partial.cache_tokens[1], &usage["cache_read_input_tokens"]);
    update_count(&mut partial.output_tokens, &usage["output_tokens"]);
}
