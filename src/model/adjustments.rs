//! Changes to a request that a server asks for when it refuses one. No list of models could stay up to date.

use std::sync::atomic::{AtomicU8, Ordering};

use super::{failure::RequestFailure, request::Request, settings::Api};
use crate::error::Error;

#[derive(Clone, Copy, PartialEq)]
pub enum Adjustment {
    UseResponses,
    /// Sends `max_tokens` as `max_completion_tokens`.
    RenameLimit,
    /// Sends a lower default for `max_tokens`, since the model cannot write more.
    LowerLimit,
    /// Sends that lower default because this prompt leaves no room for more.
    FitContext,
    /// Does not ask for encrypted reasoning, which the model has none of.
    OmitInclude,
    OmitSchema,
    /// Leaves out earlier reasoning, which is signed for the prompt, the tools and the account that it was made with.
    OmitReasoning,
}

use Adjustment::*;

/// These adjustments follow from the model and not from one prompt, so a client keeps them.
const LASTING: &[Adjustment] = &[UseResponses, RenameLimit, LowerLimit, OmitInclude];

#[derive(Clone, Copy, Default)]
pub struct Adjustments(u8);

impl Adjustments {
    pub fn has(self, adjustment: Adjustment) -> bool {
        self.0 & 1 << adjustment as u8 != 0
    }

    pub fn add(&mut self, adjustment: Adjustment) {
        self.0 |= 1 << adjustment as u8;
    }
}

/// The adjustments with which all of a client's requests begin.
#[derive(Default)]
pub struct LastingAdjustments(AtomicU8);

impl LastingAdjustments {
    pub fn get(&self) -> Adjustments {
        Adjustments(self.0.load(Ordering::Relaxed))
    }

    /// Keeps the lasting ones among the adjustments of a request that the server took.
    pub fn keep(&self, used: Adjustments) {
        let mut lasting = Adjustments::default();
        LASTING.iter().filter(|adjustment| used.has(**adjustment)).for_each(|adjustment| lasting.add(*adjustment));
        self.0.fetch_or(lasting.0, Ordering::Relaxed);
    }
}

impl Adjustment {
    /// Returns a new adjustment for what the server names in its refusal, if the request has that.
    pub fn asked_for(failure: &RequestFailure, request: &Request) -> Option<Self> {
        let Error::Model(message, Some(400 | 404 | 422)) = &failure.error else { return None };
        let (complaint, Request { api, settings, prompt, .. }) = (message.to_lowercase(), request);
        let names = |words: &[&str]| words.iter().any(|word| complaint.contains(word));
        let has_own_limit = settings.max_tokens.is_some() || settings.options.contains_key("max_tokens");
        let refuses_default_limit = *api == Api::Anthropic && !has_own_limit && names(&["max_tokens"]);
        let sent_back = prompt.messages.iter().filter(|message| request.turn_of(message).is_some());
        let makers: Vec<_> = sent_back.filter_map(|message| message.provider_data.as_ref()).collect();
        let is_asked_for = |adjustment: &Self| match adjustment {
            UseResponses => {
                let words = ["v1/responses", "responses api", "chatcompletion operation does not work"];
                settings.api.is_none() && names(&words)
            }
            RenameLimit => *api == Api::Chat && has_own_limit && names(&["max_completion_tokens"]),
            LowerLimit => refuses_default_limit && !names(&["context"]),
            FitContext => refuses_default_limit && names(&["context"]),
            OmitInclude => *api == Api::Responses && names(&["encrypted content is not supported", "'include'"]),
            OmitSchema => {
                let fields = ["response_format", "response format", "output_config", "output format", "text.format"];
                prompt.schema.is_some()
                    && (names(&fields) || names(&["schema", "structured output", "grammar", "json mode"]))
            }
            OmitReasoning => {
                let is_signature = names(&["thinking"]) && names(&["signature", "different conversation"]);
                let is_from_another_model = makers.iter().any(|data| data.model != settings.model);
                (!makers.is_empty() && (is_signature || names(&["invalid_encrypted_content"])))
                    || (is_from_another_model && names(&["reasoning", "thinking"]))
            }
        };
        [UseResponses, RenameLimit, LowerLimit, FitContext, OmitInclude, OmitReasoning, OmitSchema]
            .into_iter()
            .filter(|adjustment| !request.adjustments.has(*adjustment))
            .find(is_asked_for)
    }

    /// What the user has to be told, if the adjustment leaves out something that they rely on.
    pub fn warning(self) -> Option<&'static str> {
        match self {
            OmitSchema => Some("the output schema was refused, so the model was asked without it"),
            OmitReasoning => Some("the model's earlier reasoning was refused, so it was asked without it"),
            _ => None,
        }
    }
}
