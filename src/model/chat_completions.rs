//! OpenAI's Chat Completions API, which most other servers speak too.
//!
//! The provider's data of a turn is every field of the message and of its tool calls that we do not build ourselves.

use serde_json::{Value, json};

use super::{
    adjustments::Adjustment,
    chat::{Message, Role, Tool, ToolCall},
    completion::Completion,
    deltas,
    json::{count, field_mut, fields, items, list_mut, parse, remove, text, text_of},
    paragraphs::said_in,
    protocol::{Protocol, Stream},
    request::{Request, with_options},
    schemas,
};

pub struct ChatCompletions;

impl Protocol for ChatCompletions {
    fn body(&self, request: &Request) -> Value {
        let Request { settings, prompt, streams, .. } = request;
        let limit = if request.endpoint.is_own_host { "max_completion_tokens" } else { "max_tokens" };
        let format = |schema| json!({"type": "json_schema", "json_schema": schemas::openai_format(schema)});
        let body = json!({
            "model": settings.model,
            "messages": messages(request),
            "temperature": settings.temperature,
            limit: settings.max_tokens,
            "tools": (!prompt.tools.is_empty()).then(|| prompt.tools.iter().map(tool).collect::<Value>()),
            "response_format": request.schema().map(format),
            "stream": streams.then_some(true),
            "stream_options": streams.then(|| json!({"include_usage": true})),
        });
        let mut body = with_options(body, &settings.options);
        if request.adjustments.has(Adjustment::RenameLimit)
            && let Some(limit) = remove(&mut body, "max_tokens")
        {
            body["max_completion_tokens"] = limit;
        }
        body
    }

    fn add_event(&self, event: Value, Stream { body, said, .. }: &mut Stream) {
        if body.is_null() {
            *body = json!({"choices": [{"message": {}}]});
        }
        ["model", "usage"].into_iter().for_each(|name| deltas::update(&mut body[name], &event[name]));
        let (piece, choice) = (&event["choices"][0], &mut body["choices"][0]);
        if count(&piece["index"]) > 0 {
            return;
        }
        deltas::update(&mut choice["finish_reason"], &piece["finish_reason"]);
        let message = &mut choice["message"];
        for (name, value) in fields(&piece["delta"]) {
            match name.as_str() {
                "tool_calls" => items(value).iter().for_each(|call| add_call(list_mut(&mut message[name]), call)),
                // A reply may begin as a list of parts and go on as text.
                "content" if value.is_array() || message[name].is_array() => {
                    if !message[name].is_array() {
                        message[name] = parts(&message[name]);
                    }
                    deltas::add(message, json!({name: parts(value)}));
                }
                _ => deltas::add(message, json!({name: value})),
            }
        }
        said.push_content(&piece["delta"]["content"]);
    }

    fn tokens(&self, body: &Value) -> (u64, u64) {
        let [input, output, total] =
            ["prompt_tokens", "completion_tokens", "total_tokens"].map(|name| count(&body["usage"][name]));
        // Gemini and xAI count reasoning only in the total.
        (input, output.max(total.saturating_sub(input)))
    }

    fn read(&self, body: &Value, _: &Value) -> Option<Completion> {
        let choice = &body["choices"][0];
        let message = choice.get("message").filter(|message| message.is_object())?;
        let mut completion = Completion {
            text: said_in(&message["content"]),
            refusal: text(&message["refusal"]).into(),
            reason: text(&choice["finish_reason"]).into(),
            turn: other_fields(message, &["role", "content", "refusal", "tool_calls"]),
            ..Completion::default()
        };
        if items(&message["content"]).iter().any(|part| part["type"] != "text") {
            completion.turn["content"] = message["content"].clone();
        }
        let mut extras = Vec::new();
        for call in items(&message["tool_calls"]) {
            let function = &call["function"];
            completion.add_call(text(&call["id"]), text(&function["name"]), &function["arguments"]);
            let mut extra = other_fields(call, &["index", "id", "type", "function"]);
            if let inner @ Value::Object(_) = other_fields(function, &["name", "arguments"]) {
                extra["function"] = inner;
            }
            extras.push(extra);
        }
        if extras.iter().any(Value::is_object) {
            completion.turn["tool_calls"] = extras.into();
        }
        Some(Completion { is_plain: completion.turn.is_null(), ..completion })
    }

    fn agrees(&self, turn: &Value, message: &Message) -> bool {
        turn.get("content").is_none_or(|content| message.says(&text_of(content)))
    }
}

/// Returns the fields beyond the known ones, or null if there are none. Empty text counts, since DeepSeek wants it
/// back.
fn other_fields(object: &Value, known: &[&str]) -> Value {
    let is_other = |name: &str, value: &Value| !known.contains(&name) && !value.is_null() && *value != json!([]);
    let mut others = Value::Null;
    fields(object).filter(|(name, value)| is_other(name, value)).for_each(|(name, value)| others[name] = value.clone());
    others
}

fn parts(content: &Value) -> Value {
    match content {
        Value::String(text) if !text.is_empty() => json!([{"type": "text", "text": text}]),
        _ => items(content).into(),
    }
}

/// A tool's message can hold only text, so its other parts follow the last result in a user's message.
fn messages(request: &Request) -> Vec<Value> {
    let mut sent = Vec::new();
    for group in request.prompt.messages.chunk_by(|one, next| one.role == Role::Tool && next.role == Role::Tool) {
        let mut attached = Vec::new();
        for each in group {
            let mut message = message(each, request);
            if let (Role::Tool, Value::Array(parts)) = (each.role, &each.content) {
                let (said, others): (Vec<_>, Vec<_>) = parts.iter().cloned().partition(|part| part["type"] == "text");
                message["content"] =
                    said.iter().map(|part| text(&part["text"])).collect::<Vec<_>>().join("\n\n").into();
                let heading = format!("Attached to the result of tool call {}:", text(&message["tool_call_id"]));
                attached.extend((!others.is_empty()).then(|| json!({"type": "text", "text": heading})));
                attached.extend(others);
            }
            sent.push(message);
        }
        sent.extend((!attached.is_empty()).then(|| json!({"role": "user", "content": attached})));
    }
    sent
}

fn message(message: &Message, request: &Request) -> Value {
    let turn = request.turn_of(message).filter(|_| !request.adjustments.has(Adjustment::OmitReasoning));
    let mut turn = turn.filter(|turn| turn.is_object()).cloned().unwrap_or_else(|| json!({}));
    let extras = remove(&mut turn, "tool_calls").unwrap_or_default();
    let mut sent = json!({"role": message.role, "content": message.content});
    if message.role == Role::Tool {
        sent["tool_call_id"] = json!(message.tool_call_id);
    }
    fields(&turn).for_each(|(name, value)| sent[name] = value.clone());
    for (position, ToolCall { id, name, arguments }) in message.tool_calls.iter().enumerate() {
        let mut call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
        if extras[position].is_object() {
            deltas::extend(&mut call, extras[position].clone());
        }
        list_mut(&mut sent["tool_calls"]).push(call);
    }
    sent
}

fn tool(tool: &Tool) -> Value {
    let (description, parameters) = (tool.description.as_deref().unwrap_or_default(), &tool.parameters);
    let function =
        json!({"name": tool.name, "description": description, "parameters": schemas::tool_parameters(parameters)});
    json!({"type": "function", "function": function})
}

/// Adds a piece of a streamed tool call. Servers repeat or omit a call's index, id and name, so none alone tells where
/// the next call begins.
fn add_call(calls: &mut Vec<Value>, piece: &Value) {
    let mut piece = piece.clone();
    let arguments = field_mut(field_mut(&mut piece, "function"), "arguments");
    if !arguments.is_string() && !arguments.is_null() {
        *arguments = arguments.to_string().into();
    }
    let has_index = |call: &Value| piece["index"].is_null() || call["index"] == piece["index"];
    let has_id = |call: &Value| !text(&piece["id"]).is_empty() && call["id"] == piece["id"];
    let by_id = calls.iter().rposition(|call| has_index(call) && has_id(call));
    let Some(call) = by_id.or_else(|| calls.iter().rposition(has_index)).map(|position| &mut calls[position]) else {
        return calls.push(piece);
    };
    let (name, arguments) = (text(&piece["function"]["name"]), text(&piece["function"]["arguments"]));
    let (known_name, known_arguments) = (text(&call["function"]["name"]), text(&call["function"]["arguments"]));
    let is_named_again = !name.is_empty() && !known_name.is_empty();
    let has_other_id = by_id.is_none() && !text(&piece["id"]).is_empty() && !text(&call["id"]).is_empty();
    let begins_object = arguments.trim_start().starts_with('{');
    // Most pieces can only continue a call. Parsing its arguments for each of them would take quadratic time.
    let may_be_whole = (is_named_again || begins_object) && known_arguments.trim_end().ends_with('}');
    let whole = may_be_whole.then(|| parse(known_arguments.as_bytes())).flatten();
    let is_empty = |arguments: &Option<Value>| *arguments == Some(json!({}));
    // Some servers open a call with `{}` and send its arguments later. Some end it with `{}`, or with all of it again.
    let is_replaced = is_empty(&whole) && begins_object && (by_id.is_some() || name.is_empty());
    let again = whole.as_ref().and_then(|_| parse(arguments.as_bytes()));
    let is_repeat = !is_replaced && by_id.is_some() && whole.is_some() && (again == whole || is_empty(&again));
    let is_another = whole.is_some() && !arguments.is_empty() && !is_replaced && !is_repeat;
    if is_named_again && (has_other_id || name != known_name || is_another) {
        return calls.push(piece);
    }
    if is_replaced {
        remove(&mut call["function"], "arguments");
    }
    if is_repeat {
        remove(&mut piece["function"], "arguments");
    }
    if has_other_id {
        remove(&mut piece, "id");
    }
    deltas::add(call, piece);
}
