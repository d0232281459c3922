//! Removes from a prompt what a server will not take back. The prompt is recorded, so resuming could never get past it.

use serde_json::json;

use super::{
    chat::{Prompt, Role},
    chat_completions::remove_fields,
    failure::RequestFailure,
    settings::Api,
};
use crate::error::Error;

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
pub fn omit_refused(prompt: &mut Prompt, failure: &RequestFailure) -> Option<String> {
    let Error::Model(message, Some(status)) = &failure.error else { return None };
    let complaint = message.to_lowercase();
    // llama.cpp refuses an image with status 500.
    let is_unsupported = *status == 500 && complaint.contains("not supported");
    if !is_unsupported && !matches!(status, 400 | 404 | 413 | 415 | 422) {
        return None;
    }
    let causes = ["image", "file", "pdf", "document", "media", "modal", "vision", "must be a string"];
    let names_attachment = *status == 413 || causes.iter().any(|cause| complaint.contains(cause));
    omit_fields(prompt, &complaint).or_else(|| names_attachment.then(|| omit_results_attachments(prompt))?)
}

/// Some servers refuse a field that they wrote themselves, and many refuse those of another model.
fn omit_fields(prompt: &mut Prompt, complaint: &str) -> Option<String> {
    let words: Vec<_> = complaint.split(|character: char| !character.is_alphanumeric() && character != '_').collect();
    let is_named = |name: &str| words.contains(&name.to_lowercase().as_str());
    let data = prompt.messages.iter_mut().filter_map(|message| message.provider_data.as_mut());
    let mut removed: Vec<_> =
        data.filter(|data| data.api == Api::Chat).flat_map(|data| remove_fields(&mut data.turn, &is_named)).collect();
    removed.sort();
    removed.dedup();
    let names = removed.join(", ");
    (!removed.is_empty()).then(|| format!("an earlier reply's {names} was refused, so the model was asked without it"))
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
