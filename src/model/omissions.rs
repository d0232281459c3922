//! Removes from a prompt what a server will not take back. The prompt is recorded, so resuming could never get past it.

use serde_json::{Value, json};

use super::{
    chat::{Prompt, Role},
    failure::RequestFailure,
    settings::Api,
};
use crate::error::Error;

/// Without these, a block of content or an item of output would lose its meaning.
const ESSENTIAL: &[&str] = &[
    "type",
    "id",
    "call_id",
    "tool_use_id",
    "role",
    "name",
    "input",
    "arguments",
    "text",
    "source",
    "thinking",
    "signature",
    "data",
    "summary",
    "encrypted_content",
];

/// Drops the provider's data of the messages that the caller has edited since, and returns a warning if there are any.
pub fn omit_outdated(prompt: &mut Prompt) -> Option<String> {
    let mut warning = None;
    for message in &mut prompt.messages {
        if message.provider_data.as_ref().is_some_and(|data| !data.api.protocol().agrees(&data.turn, message)) {
            message.provider_data = None;
            warning = Some("a message differs from its provider_data, so it was sent without that".into());
        }
    }
    warning
}

/// Removes what the server names in its refusal, and returns a warning if the prompt had that.
pub fn omit_refused(prompt: &mut Prompt, api: Api, failure: &RequestFailure) -> Option<String> {
    let Error::Model(message, Some(status)) = &failure.error else { return None };
    let complaint = message.to_lowercase();
    // llama.cpp refuses an image with status 500.
    let is_unsupported = *status == 500 && complaint.contains("not supported");
    if !is_unsupported && !matches!(status, 400 | 404 | 413 | 415 | 422) {
        return None;
    }
    let causes = ["image", "file", "pdf", "document", "media", "modal", "vision", "must be a string"];
    let names_attachment = *status == 413 || causes.iter().any(|cause| complaint.contains(cause));
    omit_fields(prompt, api, &complaint).or_else(|| names_attachment.then(|| omit_results_attachments(prompt))?)
}

/// Some servers refuse a field that they wrote themselves, and many refuse those of another model.
fn omit_fields(prompt: &mut Prompt, api: Api, complaint: &str) -> Option<String> {
    let words: Vec<_> = complaint.split(|character: char| !character.is_alphanumeric() && character != '_').collect();
    let is_named = |name: &str| words.contains(&name.to_lowercase().as_str());
    let data = prompt.messages.iter_mut().filter_map(|message| message.provider_data.as_mut());
    let mut removed: Vec<_> =
        data.filter(|data| data.api == api).flat_map(|data| remove_fields(&mut data.turn, &[], &is_named)).collect();
    removed.sort();
    removed.dedup();
    let names = removed.join(", ");
    (!removed.is_empty()).then(|| format!("an earlier reply's {names} was refused, so the model was asked without it"))
}

/// Removes each field that `is_refused` picks from a turn's data and its parts, except `kept`. Returns their names.
fn remove_fields(turn: &mut Value, kept: &[&str], is_refused: &impl Fn(&str) -> bool) -> Vec<String> {
    let mut removed = Vec::new();
    match turn {
        Value::Array(parts) => parts.iter_mut().for_each(|part| removed.extend(remove_fields(part, kept, is_refused))),
        Value::Object(fields) => fields.retain(|name, value| {
            match name.as_str() {
                "content" | "output" => removed.extend(remove_fields(value, ESSENTIAL, is_refused)),
                "tool_calls" | "function" => removed.extend(remove_fields(value, kept, is_refused)),
                name if !kept.contains(&name) && is_refused(name) => removed.push(name.into()),
                _ => {}
            }
            !removed.contains(name)
        }),
        _ => {}
    }
    removed
}

fn omit_results_attachments(prompt: &mut Prompt) -> Option<String> {
    let mut warning = None;
    let results = prompt.messages.iter_mut().filter(|message| message.role == Role::Tool);
    for part in results.filter_map(|result| result.content.as_array_mut()).flatten() {
        if part["type"] != "text" {
            *part = json!({"type": "text", "text": "(An attachment is here that cannot be shown to you.)"});
            warning = Some("a tool's attachment was refused, so the model was told that it cannot be shown".into());
        }
    }
    warning
}
