//! Anthropic's Messages API.
//!
//! The provider's data of a turn is the reply's content blocks, and the container in which the server ran code.

use serde_json::{Value, json};

use super::{
    adjustments::Adjustment,
    bill::Charge,
    chat::{Message, Role, Tool, ToolCall, arguments_object},
    completion::Completion,
    deltas,
    json::{count, field_mut, items, list_mut, remove, text, without_nulls},
    paragraphs::Paragraphs,
    protocol::{Protocol, Stream},
    request::{Request, split_data_url, with_options},
    schemas,
};

/// The API requires a limit, and thinking counts against it. By Anthropic's own estimate, a model writes this many
/// tokens within the default timeout.
const MAX_TOKENS: u64 = 20_000;
/// Every model accepts this limit.
const LOWER_MAX_TOKENS: u64 = 4096;

pub struct Anthropic;

impl Protocol for Anthropic {
    fn body(&self, request: &Request) -> Value {
        let Request { settings, prompt, streams, .. } = request;
        let (system, turns): (Vec<_>, Vec<_>) =
            prompt.messages.iter().partition(|message| message.role == Role::System);
        let format = request.schema().and_then(schemas::anthropic_format);
        let body = json!({
            "model": settings.model,
            "max_tokens": settings.max_tokens.map_or_else(|| default_limit(request), u64::from),
            "system": system_prompt(&system),
            "messages": messages(&turns, request),
            "container": turns.iter().rev().find_map(|message| request.turn_of(message)?.get("container")),
            "temperature": settings.temperature,
            "tools": (!prompt.tools.is_empty()).then(|| prompt.tools.iter().map(tool).collect::<Value>()),
            "output_config": format.map(|format| json!({"format": format})),
            "stream": streams.then_some(true),
        });
        with_options(body, &settings.options)
    }

    fn add_event(&self, mut event: Value, Stream { body, is_closed, said: streamed }: &mut Stream) {
        let (blocks, index) = (list_mut(field_mut(body, "content")), count(&event["index"]) as usize);
        match text(&event["type"]) {
            "content_block_start" => {
                let block = &event["content_block"];
                blocks.push(block.clone());
                if block["type"] == "fallback" {
                    deltas::update(&mut body["model"], &block["to"]["model"]);
                }
                add_block(streamed, block);
            }
            "content_block_delta" => {
                let mut delta = event["delta"].take();
                streamed.push(text(&delta["text"]));
                if blocks.is_empty() {
                    blocks.push(json!({"type": "text"}));
                }
                let position = index.min(blocks.len() - 1);
                remove(&mut delta, "type");
                match remove(&mut delta, "citation") {
                    Some(citation) => list_mut(field_mut(&mut blocks[position], "citations")).push(citation),
                    None => deltas::add(&mut blocks[position], delta),
                }
            }
            "message_start" if event["message"].is_object() => deltas::update(body, &event["message"]),
            "message_delta" if event["delta"].is_object() => {
                deltas::update(body, &event["delta"]);
                deltas::update(&mut body["usage"], &event["usage"]);
            }
            "message_stop" => *is_closed = true,
            _ => {}
        }
    }

    fn tokens(&self, body: &Value) -> (u64, u64) {
        tokens(&body["usage"])
    }

    /// The server may list its own iterations, each with a model. The total leaves out all but those of the turn
    /// itself.
    fn charges(&self, body: &Value) -> Vec<Charge> {
        let charge = |usage: &Value, (input_tokens, output_tokens)| Charge {
            model: usage["model"].as_str().unwrap_or(text(&body["model"])).into(),
            input_tokens,
            output_tokens,
        };
        let iterations = items(&body["usage"]["iterations"]);
        let in_total = iterations.iter().filter(|it| matches!(text(&it["type"]), "message" | "fallback_message"));
        let unlisted = in_total.map(tokens).fold(self.tokens(body), |(input, output), listed| {
            (input.saturating_sub(listed.0), output.saturating_sub(listed.1))
        });
        iterations.iter().map(|it| charge(it, tokens(it))).chain([charge(body, unlisted)]).collect()
    }

    fn read(&self, body: &Value, _: &Value) -> Option<Completion> {
        let (mut completion, mut blocks) = (Completion::default(), body["content"].as_array()?.clone());
        let mut paragraphs = Paragraphs::default();
        for block in &mut blocks {
            add_block(&mut paragraphs, block);
            // A stream opens a block with an empty `input`, and the real one follows as text.
            let streamed = remove(block, "partial_json").filter(|arguments| !text(arguments).trim().is_empty());
            if block["type"] == "tool_use" {
                let arguments = streamed.as_ref().unwrap_or(&block["input"]);
                block["id"] = completion.add_call(text(&block["id"]), text(&block["name"]), arguments).into();
            }
            if let Some(arguments) = streamed {
                block["input"] = arguments_object(text(&arguments));
            }
        }
        blocks.retain(|block| !is_blank_text(block));
        (completion.text, completion.reason) = (paragraphs.text, text(&body["stop_reason"]).into());
        if completion.reason == "refusal" {
            completion.refusal = text(&body["stop_details"]["explanation"]).into();
        }
        let turn = without_nulls(json!({"content": blocks, "container": body["container"]["id"]}));
        let is_plain = turn == json!({"content": plain_blocks(&completion.text.as_str().into(), &completion.calls)});
        Some(Completion { turn, is_plain, ..completion })
    }
}

fn tokens(usage: &Value) -> (u64, u64) {
    let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    (inputs.map(|name| count(&usage[name])).into_iter().fold(0, u64::saturating_add), count(&usage["output_tokens"]))
}

fn default_limit(request: &Request) -> u64 {
    let is_lowered = [Adjustment::LowerLimit, Adjustment::FitContext].into_iter().any(|it| request.adjustments.has(it));
    // The limit must be above a thinking budget.
    let budget = request.settings.options.get("thinking").map_or(0, |thinking| count(&thinking["budget_tokens"]));
    budget.saturating_add(LOWER_MAX_TOKENS).max(if is_lowered { 0 } else { MAX_TOKENS })
}

fn add_block(paragraphs: &mut Paragraphs, block: &Value) {
    if block["type"] == "text" { paragraphs.push(text(&block["text"])) } else { paragraphs.interrupt() }
}

/// The API refuses blank text, though its models sometimes write some.
fn is_blank_text(block: &Value) -> bool {
    block["type"] == "text" && text(&block["text"]).trim().is_empty()
}

fn system_prompt(messages: &[&Message]) -> Option<Value> {
    if messages.iter().any(|message| message.content.is_array()) {
        return Some(messages.iter().flat_map(|message| plain_blocks(&message.content, &[])).collect());
    }
    let joined = messages.iter().map(|message| text(&message.content)).collect::<Vec<_>>().join("\n\n");
    (!joined.is_empty()).then(|| joined.into())
}

fn messages(turns: &[&Message], request: &Request) -> Vec<Value> {
    let turn = |group: &[&Message]| {
        let message = group[0];
        let mut blocks = match request.turn_of(message) {
            _ if message.role == Role::Tool => group.iter().copied().map(result).collect(),
            Some(turn) => items(&turn["content"]).to_vec(),
            None => plain_blocks(&message.content, &message.tool_calls),
        };
        if request.adjustments.has(Adjustment::OmitReasoning) {
            blocks.retain(|block| !matches!(text(&block["type"]), "thinking" | "redacted_thinking"));
        }
        let is_text = message.content.is_string() && blocks.iter().all(|block| *block == text_block(&message.content));
        match message.role {
            Role::Tool => Some(json!({"role": "user", "content": blocks})),
            Role::Assistant if blocks.is_empty() => None,
            role if is_text => Some(json!({"role": role, "content": message.content})),
            role => Some(json!({"role": role, "content": blocks})),
        }
    };
    turns.chunk_by(|one, next| one.role == Role::Tool && next.role == Role::Tool).filter_map(turn).collect()
}

fn result(message: &Message) -> Value {
    let content =
        if message.content.is_array() { plain_blocks(&message.content, &[]).into() } else { message.content.clone() };
    let is_error = message.is_error.then_some(true);
    without_nulls(
        json!({"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content, "is_error": is_error}),
    )
}

fn text_block(text: &Value) -> Value {
    json!({"type": "text", "text": text})
}

/// The blocks of a message that has no data of the provider's.
fn plain_blocks(content: &Value, calls: &[ToolCall]) -> Vec<Value> {
    let said = content.is_string().then(|| text_block(content)).into_iter().chain(items(content).iter().map(block));
    let call = |call: &ToolCall| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.object()});
    said.filter(|block| !is_blank_text(block)).chain(calls.iter().map(call)).collect()
}

fn block(part: &Value) -> Value {
    let source = |url: &str| match split_data_url(url) {
        Some((media_type, data)) => json!({"type": "base64", "media_type": media_type, "data": data}),
        None => json!({"type": "url", "url": url}),
    };
    let (image, file) = (&part["image_url"], &part["file"]);
    match (text(&part["type"]), file["file_data"].as_str()) {
        ("image_url", _) => json!({"type": "image", "source": source(text(image.get("url").unwrap_or(image)))}),
        ("file", Some(url)) => {
            without_nulls(json!({"type": "document", "source": source(url), "title": file["filename"]}))
        }
        _ => part.clone(),
    }
}

fn tool(tool: &Tool) -> Value {
    let (description, parameters) = (tool.description.as_deref().unwrap_or_default(), &tool.parameters);
    json!({"name": tool.name, "description": description, "input_schema": schemas::tool_parameters(parameters)})
}
