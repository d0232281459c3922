//! OpenAI's Chat Completions API, which most other servers speak too.

use serde_json::{Value, json};

use super::{
    Settings,
    chat::{Message, Prompt, Role, Tool, ToolCall},
    protocol::{PartialReply, Protocol, items, text, update_count, update_text},
};

pub struct OpenAi;

impl Protocol for OpenAi {
    fn host(&self) -> &'static str {
        "api.openai.com"
    }

    fn key_variable(&self) -> &'static str {
        "OPENAI_API_KEY"
    }

    fn path(&self, base: &str) -> String {
        // Compatible servers have versions of their own, such as /v1beta/openai and /api/paas/v4.
        let is_version = |part: &str| matches!(part.as_bytes(), [b'v', b'0'..=b'9', ..]);
        if base.ends_with("/chat/completions") {
            base.into()
        } else if base.split('/').any(is_version) {
            format!("{base}/chat/completions")
        } else {
            format!("{base}/v1/chat/completions")
        }
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
    }

    fn body(&self, settings: &Settings, is_own_host: bool, prompt: &Prompt, streams: bool) -> Value {
        let limit = if is_own_host { "max_completion_tokens" } else { "max_tokens" };
        json!({
            "model": settings.model,
            "messages": prompt.messages.iter().map(message).collect::<Value>(),
            "temperature": settings.temperature,
            limit: settings.max_tokens,
            "tools": (!prompt.tools.is_empty()).then(|| prompt.tools.iter().map(tool).collect::<Value>()),
            "response_format": prompt.schema.as_ref().map(|schema| json!({
                "type": "json_schema",
                "json_schema": {"name": "reply", "schema": schema, "strict": is_closed(schema)},
            })),
            "stream": streams.then_some(true),
            "stream_options": streams.then(|| json!({"include_usage": true})),
        })
    }

    fn read(&self, body: &Value) -> Option<PartialReply> {
        let message = body["choices"][0].get("message").filter(|message| message.is_object())?;
        let mut partial = PartialReply::default();
        absorb(body, message, &mut partial);
        for (index, call) in (0..).zip(items(&message["tool_calls"])) {
            extend(partial.calls.entry(index).or_default(), call);
        }
        Some(partial)
    }

    fn read_event(&self, event: &Value, partial: &mut PartialReply) {
        let choice = &event["choices"][0];
        if choice["index"].as_u64().is_some_and(|index| index > 0) {
            return;
        }
        absorb(event, &choice["delta"], partial);
        for piece in items(&choice["delta"]["tool_calls"]) {
            // Some servers give no index: a name then begins the next call.
            let continues = text(&piece["function"]["name"]).is_empty();
            let position = (partial.calls.len() as u64).saturating_sub(continues.into());
            extend(partial.calls.entry(piece["index"].as_u64().unwrap_or(position)).or_default(), piece);
        }
    }
}

fn message(message: &Message) -> Value {
    let mut sent = json!({"role": message.role, "content": message.content});
    if message.role == Role::Tool {
        sent["tool_call_id"] = json!(message.tool_call_id);
    }
    if !message.tool_calls.is_empty() {
        let call = |ToolCall { id, name, arguments }: &ToolCall| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
        sent["tool_calls"] = message.tool_calls.iter().map(call).collect();
    }
    sent
}

fn tool(tool: &Tool) -> Value {
    let description = tool.description.as_deref().unwrap_or_default();
    json!({"type": "function", "function": {"name": tool.name, "description": description, "parameters": tool.parameters}})
}

/// Whether strict mode accepts the schema. Its objects must require all their properties and allow no others.
fn is_closed(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => {
            let required = items(&schema["required"]);
            let mut names = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
            let is_shut = schema["additionalProperties"] == false && names.all(|name| required.contains(&json!(name)));
            (schema["type"] != "object" || is_shut) && fields.values().all(is_closed)
        }
        Value::Array(schemas) => schemas.iter().all(is_closed),
        _ => true,
    }
}

fn absorb(body: &Value, message: &Value, partial: &mut PartialReply) {
    partial.text += text(&message["content"]);
    partial.text.extend(items(&message["content"]).iter().map(|part| text(&part["text"])));
    partial.refusal += text(&message["refusal"]);
    update_text(&mut partial.reason, &body["choices"][0]["finish_reason"]);
    update_text(&mut partial.model, &body["model"]);
    update_count(&mut partial.input_tokens, &body["usage"]["prompt_tokens"]);
    update_count(&mut partial.output_tokens, &body["usage"]["completion_tokens"]);
}

fn extend(call: &mut ToolCall, piece: &Value) {
    update_text(&mut call.id, &piece["id"]);
    update_text(&mut call.name, &piece["function"]["name"]);
    match &piece["function"]["arguments"] {
        Value::Null => {}
        Value::String(part) => call.arguments += part,
        parsed => call.arguments = parsed.to_string(),
    }
}
