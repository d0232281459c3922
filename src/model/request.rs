//! All that goes into one request's body.

use serde_json::{Map, Value};

use super::{
    adjustments::{Adjustment, Adjustments},
    chat::{Message, Prompt, ProviderData},
    endpoint::Endpoint,
    json::without_nulls,
    settings::{Api, Settings},
};

/// The options that add to the lists in a body. Any other option replaces its field.
const ADDITIVE: &[&str] = &["tools", "include"];

pub struct Request<'a> {
    pub api: Api,
    pub settings: &'a Settings,
    pub endpoint: &'a Endpoint,
    pub prompt: &'a Prompt,
    pub adjustments: Adjustments,
    pub streams: bool,
}

impl Request<'_> {
    pub fn schema(&self) -> Option<&Value> {
        self.prompt.schema.as_ref().filter(|_| !self.adjustments.has(Adjustment::OmitSchema))
    }

    /// Returns the provider's data of an earlier reply. Another API could not read it, and another model on another
    /// host may refuse it.
    pub fn turn_of<'m>(&self, message: &'m Message) -> Option<&'m Value> {
        let is_ours = |data: &&ProviderData| data.api == self.api && self.endpoint.has_made(data, &self.settings.model);
        message.provider_data.as_ref().filter(is_ours).map(|data| &data.turn)
    }
}

/// Merges the options into a body, and removes the fields that are null then.
pub fn with_options(mut body: Value, options: &Map<String, Value>) -> Value {
    for (name, option) in options {
        match (&mut body[name], option) {
            (Value::Array(own), Value::Array(more)) if ADDITIVE.contains(&name.as_str()) => own.extend_from_slice(more),
            (field @ Value::Object(_), Value::Object(options)) => *field = with_options(field.take(), options),
            (field, _) => *field = option.clone(),
        }
    }
    without_nulls(body)
}

/// Splits a `data:` URL into its media type and its base64 text.
pub fn split_data_url(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}
