//! Where requests go, and the headers that they carry.

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::{Position, Url};

use super::{
    chat::ProviderData,
    openai_urls,
    secrets::Secrets,
    settings::{Api, Settings},
};
use crate::error::{Error, Result};

/// Every JSON Web Token begins with this, as those of Microsoft Entra do.
const TOKEN_PREFIX: &str = "eyJ";

pub struct Endpoint {
    pub base: Url,
    pub is_own_host: bool,
}

/// The headers for one key, and all that must not show in an error.
pub struct Credentials {
    pub headers: HeaderMap,
    pub secrets: Secrets,
}

impl Endpoint {
    /// No error quotes a setting, since that may be a key in the wrong place.
    pub fn new(settings: &Settings) -> Result<Self> {
        let own_host = if settings.api == Some(Api::Anthropic) { "api.anthropic.com" } else { "api.openai.com" };
        let base = settings.base_url.clone().unwrap_or_else(|| format!("https://{own_host}"));
        let base = (Url::parse(&base).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| invalid("base_url must be a URL that starts with http:// or https://"))?;
        if !base.username().is_empty() || base.password().is_some() {
            return Err(invalid("base_url cannot hold a user or password; use api_key or headers"));
        }
        // Regional hosts, such as eu.api.openai.com, count as the provider's own.
        let is_own_host = format!(".{}", base.host_str().unwrap_or_default()).ends_with(&format!(".{own_host}"));
        Ok(Self { base, is_own_host })
    }

    pub fn url(&self, api: Api, model: &str) -> Url {
        if api != Api::Anthropic {
            return openai_urls::locate(&self.base, api, model);
        }
        let (mut url, path) = (self.base.clone(), self.base.path().trim_end_matches('/'));
        let root = path.strip_suffix("/v1/messages").or(path.strip_suffix("/v1")).unwrap_or(path);
        url.set_path(&format!("{root}/v1/messages"));
        url
    }

    /// The URL without its query, which may hold a key.
    pub fn address(&self, api: Api, model: &str) -> String {
        self.url(api, model)[..Position::AfterPath].into()
    }

    pub fn host(&self) -> &str {
        &self.base[Position::BeforeHost..Position::AfterPort]
    }

    /// Whether the data comes from this host or this model. Either alone may change while a run waits.
    pub fn has_made(&self, data: &ProviderData, model: &str) -> bool {
        data.host == self.host() || data.model == model
    }

    /// `fetched_key` comes from the user's function, and stands in for the key in the settings.
    pub fn credentials(&self, settings: &Settings, fetched_key: Option<&str>) -> Result<Credentials> {
        let key = fetched_key.or(settings.api_key.as_deref()).map(str::trim).filter(|key| !key.is_empty());
        let is_token = key.is_some_and(|key| key.starts_with(TOKEN_PREFIX));
        let (plain, bearer) = (key.map(String::from), key.map(|key| format!("Bearer {key}")));
        let own = if settings.api == Some(Api::Anthropic) {
            // A token that a function fetches is an OAuth one. A fixed key goes where gateways expect it, whatever its
            // form.
            let key = if is_token && fetched_key.is_some() { ("authorization", bearer) } else { ("x-api-key", plain) };
            [("anthropic-version", Some("2023-06-01".into())), key]
        } else {
            [("authorization", bearer), ("api-key", plain.filter(|_| !is_token && openai_urls::is_azure(&self.base)))]
        };
        let own = own.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let mut headers = HeaderMap::new();
        for (name, value) in own.chain(settings.headers.iter().map(|(name, value)| (name.as_str(), value.clone()))) {
            let name =
                HeaderName::try_from(name).map_err(|_| invalid("headers has a name that HTTP does not allow"))?;
            let mut value = HeaderValue::try_from(value)
                .map_err(|_| invalid("api_key or a value in headers has a character that HTTP does not allow"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let query: Vec<_> = self.base.query_pairs().map(|(_, value)| value.into_owned()).collect();
        let values = settings.headers.iter().map(|(_, value)| value).chain(&query);
        Ok(Credentials { headers, secrets: Secrets::new(values.map(String::as_str).chain(key)) })
    }

    /// Only a provider's own host is known to need a key.
    pub fn lacks_key(&self, Credentials { headers, .. }: &Credentials) -> bool {
        self.is_own_host && !headers.contains_key("authorization") && !headers.contains_key("x-api-key")
    }
}

fn invalid(message: &str) -> Error {
    Error::InvalidArgument(message.into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::{Prompt, adjustments::Adjustments, request::Request};

    fn settings(api: Api) -> Settings {
        let fields = json!({
            "api": api, "model": "m", "max_tokens": 5, "timeout": 1, "max_retries": 0, "headers": [], "options": {},
        });
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_providers_own_host_is_the_default_and_needs_a_key() {
        for (api, address) in [
            (Api::Chat, "https://api.openai.com/v1/chat/completions"),
            (Api::Responses, "https://api.openai.com/v1/responses"),
            (Api::Anthropic, "https://api.anthropic.com/v1/messages"),
        ] {
            let (settings, endpoint) = (settings(api), Endpoint::new(&settings(api)).unwrap());
            let lacks_key = |key| endpoint.lacks_key(&endpoint.credentials(&settings, key).unwrap());
            assert_eq!((&*endpoint.address(api, "m"), lacks_key(None), lacks_key(Some("key"))), (address, true, false));
        }
    }

    #[test]
    fn openais_own_host_has_another_name_for_the_limit() {
        let (api, settings, prompt) = (Api::Chat, &settings(Api::Chat), &Prompt::default());
        let (endpoint, adjustments) = (&Endpoint::new(settings).unwrap(), Adjustments::default());
        let body = api.protocol().body(&Request { api, settings, endpoint, prompt, adjustments, streams: false });
        assert_eq!((&body["max_completion_tokens"], &body["max_tokens"]), (&json!(5), &Value::Null));
    }
}
