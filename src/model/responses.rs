//! OpenAI's Responses API. Nothing is stored on the provider's side, so each request holds the whole conversation.
//!
//! The provider's data of a turn is the reply's output items, which go back as input.

use serde_json::{Map, Value, json};

use super::{
    adjustments::Adjustment,
    chat::{Message, Role, Tool, ToolCall},
    completion::Completion,
    deltas,
    json::{count, field_mut, fields, items, list_mut, remove, text, text_of, without_nulls},
    openai_urls,
    paragraphs::Paragraphs,
    protocol::{Protocol, Stream},
    request::{Request, with_options},
    schemas,
};

pub struct Responses;

impl Protocol for Responses {
    fn body(&self, request: &Request) -> Value {
        let Request { settings, prompt, streams, adjustments, .. } = request;
        let format = |schema| {
            let format = json!({"type": "json_schema", "json_schema": schemas::openai_format(schema)});
            json!({"format": flattened(&format)})
        };
        let body = json!({
            "model": openai_urls::deployment(&request.endpoint.base).unwrap_or(&settings.model),
            "input": prompt.messages.iter().flat_map(|message| input(message, request)).collect::<Value>(),
            "store": false,
            "include": (!adjustments.has(Adjustment::OmitInclude)).then_some(["reasoning.encrypted_content"]),
            "temperature": settings.temperature,
            "max_output_tokens": settings.max_tokens,
            "tools": (!prompt.tools.is_empty()).then(|| prompt.tools.iter().map(tool).collect::<Value>()),
            "text": request.schema().map(format),
            "stream": streams.then_some(true),
        });
        with_options(body, &translated(&settings.options))
    }

    fn add_event(&self, mut event: Value, Stream { body, is_closed, said }: &mut Stream) {
        match text(&event["type"]).to_owned().as_str() {
            "response.output_text.delta" => said.push(text(&event["delta"])),
            // The body gets an `output`, and so becomes a reply, only with the last event.
            "response.output_item.done" => {
                // An item that is announced again must not become a second call.
                let (streamed, item) = (list_mut(&mut body["streamed"]), event["item"].take());
                if text(&item["id"]).is_empty() || !streamed.contains(&item) {
                    streamed.push(item);
                }
                said.interrupt();
            }
            kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
                let (streamed, mut response) = (body["streamed"].take(), event["response"].take());
                // Some servers leave the items out of the last event.
                if items(&streamed).len() >= items(&response["output"]).len() {
                    *field_mut(&mut response, "output") = items(&streamed).into();
                }
                if response["status"].is_null() {
                    response["status"] = kind.trim_start_matches("response.").into();
                }
                (*body, *is_closed) = (response, true);
            }
            _ => {}
        }
    }

    fn tokens(&self, body: &Value) -> (u64, u64) {
        (count(&body["usage"]["input_tokens"]), count(&body["usage"]["output_tokens"]))
    }

    fn read(&self, body: &Value, sent: &Value) -> Option<Completion> {
        let (mut completion, mut output) = (Completion::default(), body["output"].as_array()?.clone());
        for item in output.iter_mut().filter(|item| item["type"] == "function_call") {
            item["call_id"] =
                completion.add_call(text(&item["call_id"]), text(&item["name"]), &item["arguments"]).into();
        }
        // Commentary is what a model says on its way to the answer.
        let is_answer = |item: &&Value| item["type"] == "message" && item["phase"] != "commentary";
        let is_said = |item: &&Value| is_answer(item) || (item["type"] == "message" && !completion.calls.is_empty());
        let (contents, mut said) = (output.iter().filter(is_said).map(|item| &item["content"]), Paragraphs::default());
        for content in contents.clone() {
            said.push_content(content);
            said.interrupt();
        }
        completion.refusal = contents.flat_map(items).map(|part| text(&part["refusal"])).collect();
        completion.text = said.text;
        let last = output.iter().rfind(|item| item["type"] != "reasoning").or(output.last());
        // llama.cpp calls every response completed, so only its length shows that it was cut off.
        let is_at_limit = sent["max_output_tokens"].as_u64().is_some_and(|limit| self.tokens(body).1 >= limit);
        completion.reason = match (text(&body["incomplete_details"]["reason"]), text(&body["status"]), last) {
            _ if is_at_limit && body.get("incomplete_details").is_none() => "max_output_tokens".into(),
            ("", "" | "completed", Some(last)) if completion.calls.is_empty() && !is_answer(&last) => {
                format!("it ends with {}", last["phase"].as_str().unwrap_or(text(&last["type"])))
            }
            ("", status, _) => status.into(),
            (reason, ..) => reason.into(),
        };
        Some(Completion { turn: json!({"output": output}), ..completion })
    }
}

fn input(message: &Message, request: &Request) -> Vec<Value> {
    if let Some(turn) = request.turn_of(message).filter(|_| !request.adjustments.has(Adjustment::OmitReasoning)) {
        // The arguments are taken from the message, in which any that do not parse have been replaced.
        let mut output = items(&turn["output"]).to_vec();
        let calls = output.iter_mut().filter(|item| item["type"] == "function_call");
        calls.zip(&message.tool_calls).for_each(|(item, call)| item["arguments"] = call.arguments.as_str().into());
        return output;
    }
    let is_text = items(&message.content).iter().all(|part| part["text"].is_string());
    let content = match &message.content {
        content if message.role == Role::Assistant && is_text => text_of(content).into(),
        Value::Array(parts) => parts.iter().map(part).collect(),
        text => text.clone(),
    };
    if message.role == Role::Tool {
        return vec![json!({"type": "function_call_output", "call_id": message.tool_call_id, "output": content})];
    }
    let is_said = content != "" || message.tool_calls.is_empty();
    let said = is_said.then(|| json!({"type": "message", "role": message.role, "content": content}));
    let call = |ToolCall { id, name, arguments }: &ToolCall| {
        let kind = "function_call";
        json!({"type": kind, "call_id": id, "name": name, "arguments": arguments})
    };
    said.into_iter().chain(message.tool_calls.iter().map(call)).collect()
}

fn part(part: &Value) -> Value {
    let mut sent = flattened(part);
    match text(&part["type"]) {
        "text" => sent["type"] = "input_text".into(),
        "file" => sent["type"] = "input_file".into(),
        "image_url" => {
            let url = remove(&mut sent, "url").unwrap_or_else(|| part["image_url"].clone());
            let detail = sent["detail"].as_str().unwrap_or("auto").into();
            (sent["type"], sent["image_url"], sent["detail"]) = ("input_image".into(), url, detail);
        }
        _ => return part.clone(),
    }
    sent
}

/// Without `strict: false`, the server may make every parameter required.
fn tool(tool: &Tool) -> Value {
    let (description, parameters) = (tool.description.as_deref().unwrap_or_default(), &tool.parameters);
    let parameters = schemas::tool_parameters(parameters);
    json!({
        "type": "function", "name": tool.name, "description": description, "parameters": parameters, "strict": false,
    })
}

/// Chat Completions nests an object's fields under the name of its type, and Responses does not.
fn flattened(nested: &Value) -> Value {
    let (mut flat, kind) = (nested.clone(), text(&nested["type"]));
    if nested[kind].is_object() {
        remove(&mut flat, kind);
        fields(&nested[kind]).for_each(|(name, value)| flat[name] = value.clone());
    }
    if kind == "allowed_tools" {
        flat["tools"] = items(&flat["tools"]).iter().map(flattened).collect();
    }
    flat
}

/// Renames the options that were written for Chat Completions, since a client may move from there by itself.
fn translated(options: &Map<String, Value>) -> Map<String, Value> {
    let mut translated = json!({});
    // One name of the limit may be removed only to give the other.
    let has_limit =
        options.iter().any(|(name, value)| name.starts_with("max_") && name.ends_with("_tokens") && !value.is_null());
    for (name, value) in options {
        let option = match name.as_str() {
            "reasoning_effort" => json!({"reasoning": without_nulls(json!({"effort": value}))}),
            "verbosity" => json!({"text": without_nulls(json!({"verbosity": value}))}),
            "response_format" => json!({"text": {"format": flattened(value)}}),
            "max_tokens" | "max_completion_tokens" if !value.is_null() || !has_limit => {
                json!({"max_output_tokens": value})
            }
            "tool_choice" => json!({name: flattened(value)}),
            "tools" if value.is_array() => json!({name: items(value).iter().map(flattened).collect::<Value>()}),
            _ => json!({name: value}),
        };
        deltas::extend(&mut translated, option);
    }
    fields(&translated).map(|(name, value)| (name.clone(), value.clone())).collect()
}
