//! Where requests go, and the headers that they carry.

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::{Settings, secrets::Secrets};
use crate::error::{Error, Result};

pub struct Endpoint {
    pub url: Url,
    /// The URL without its query, which may hold a key.
    pub address: String,
    pub headers: HeaderMap,
    pub secrets: Secrets,
    pub is_own_host: bool,
    pub lacks_key: bool,
}

impl Endpoint {
    /// Builds the URL and the headers. No error quotes a setting, since that may be a key in the wrong place.
    pub fn new(settings: &Settings) -> Result<Self> {
        let protocol = settings.api.protocol();
        let invalid = |message: &str| Error::InvalidArgument(message.into());
        let base = settings.base_url.clone().unwrap_or_else(|| format!("https://{}", protocol.host()));
        let mut url = (Url::parse(&base).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| invalid("base_url must be a URL that starts with http:// or https://"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("base_url cannot hold a user or password; use api_key or headers"));
        }
        url.set_path(&protocol.path(url.path().trim_end_matches('/')));

        let key = settings.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty());
        let given = settings.headers.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let mut headers = HeaderMap::new();
        for (name, value) in protocol.headers(key).into_iter().chain(given) {
            let name =
                HeaderName::try_from(name).map_err(|_| invalid("headers has a name that HTTP does not allow"))?;
            let mut value = HeaderValue::try_from(value)
                .map_err(|_| invalid("api_key or a value in headers has a character that HTTP does not allow"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }

        let query: Vec<_> = url.query_pairs().map(|(_, value)| value.into_owned()).collect();
        let values = settings.headers.iter().map(|(_, value)| value).chain(&query);
        // Regional hosts, such as eu.api.openai.com, count as the provider's own.
        let is_own_host =
            format!(".{}", url.host_str().unwrap_or_default()).ends_with(&format!(".{}", protocol.host()));
        Ok(Self {
            address: url[..url::Position::AfterPath].into(),
            secrets: Secrets::new(values.map(String::as_str).chain(key)),
            lacks_key: is_own_host && !headers.contains_key("authorization") && !headers.contains_key("x-api-key"),
            is_own_host,
            headers,
            url,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::Prompt;

    fn settings(api: &str, key: Value) -> Settings {
        let fields = json!({"api": api, "model": "m", "api_key": key, "max_tokens": 5, "timeout": 1, "max_retries": 0, "headers": [], "options": {}});
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_providers_own_host_is_the_default_and_needs_a_key() {
        for (api, address) in [
            ("openai", "https://api.openai.com/v1/chat/completions"),
            ("anthropic", "https://api.anthropic.com/v1/messages"),
        ] {
            let endpoint = Endpoint::new(&settings(api, Value::Null)).unwrap();
            assert_eq!((endpoint.address.as_str(), endpoint.lacks_key), (address, true));
            assert!(!Endpoint::new(&settings(api, json!("key"))).unwrap().lacks_key);
        }
    }

    #[test]
    fn openais_own_host_has_another_name_for_the_limit() {
        let settings = settings("openai", Value::Null);
        let prompt = Prompt { messages: vec![], tools: vec![], schema: None };
        let body =
            settings.api.protocol().body(&settings, Endpoint::new(&settings).unwrap().is_own_host, &prompt, false);
        assert_eq!((&body["max_completion_tokens"], &body["max_tokens"]), (&json!(5), &Value::Null));
    }
}
