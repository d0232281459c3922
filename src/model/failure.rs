//! Why an attempt failed, and whether and when to make another.

use std::time::{Duration, SystemTime};

use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;

use super::json::text;
use crate::error::Error;

pub type Attempt<T> = Result<T, RequestFailure>;

pub struct RequestFailure {
    pub error: Error,
    pub is_transient: bool,
    /// The wait that the server asked for.
    pub wait: Option<Duration>,
}

impl RequestFailure {
    pub fn permanent(error: Error) -> Self {
        Self { error, is_transient: false, wait: None }
    }

    pub fn transient(message: String) -> Self {
        Self { error: Error::Model(message, None), is_transient: true, wait: None }
    }

    pub fn of_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let (parsed, code) = (serde_json::from_slice(body).unwrap_or(Value::Null), status.as_u16());
        let said = match &parsed {
            _ if status.is_redirection() => "redirects are not followed; set base_url to the final address".into(),
            Value::Null => String::from_utf8_lossy(body).trim().into(),
            parsed => explanation(parsed),
        };
        let is_final = has_kind(&parsed, &["insufficient_quota"]) || header(headers, "x-should-retry") == Some("false");
        Self {
            error: Error::Model(format!("HTTP {code}: {said}"), Some(code)),
            is_transient: is_transient_status(code.into()) && !is_final,
            wait: asked_wait(headers),
        }
    }

    /// Finds an error that came under status 200, as a body or as an event.
    pub fn within(body: &Value) -> Option<Self> {
        const TRANSIENT: &[&str] = &[
            "overloaded_error",
            "api_error",
            "timeout_error",
            "rate_limit_error",
            "rate_limit_exceeded",
            "server_error",
        ];
        (!body["error"].is_null() || body["type"] == "error" || body["object"] == "error").then(|| Self {
            is_transient: has_kind(body, TRANSIENT) || details(body)["code"].as_u64().is_some_and(is_transient_status),
            ..Self::transient(format!("the server reported an error: {}", explanation(body)))
        })
    }

    /// How long to wait after the given attempt, counted from 1.
    pub fn pause(&self, attempt: u32) -> Duration {
        let jitter = f64::from(getrandom::u32().unwrap_or_default()) / f64::from(u32::MAX) / 4.0;
        match self.wait {
            Some(wait) => wait + wait.min(Duration::from_secs(4)).mul_f64(jitter),
            None => Duration::from_millis(250 << attempt.min(5)).mul_f64(1.0 - jitter),
        }
    }
}

impl From<reqwest::Error> for RequestFailure {
    fn from(error: reqwest::Error) -> Self {
        Self::transient(causes(error))
    }
}

pub fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn is_transient_status(status: u64) -> bool {
    matches!(status, 408 | 409 | 429 | 500 | 502..=599)
}

/// Returns the object that holds an error's details. Both APIs nest it under `error`. Other servers put the details at
/// the top, or wrap the body in a list.
fn details(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|error| error.is_object()).unwrap_or(body)
}

fn has_kind(body: &Value, kinds: &[&str]) -> bool {
    ["type", "code"].iter().any(|field| kinds.contains(&text(&details(body)[field])))
}

fn explanation(body: &Value) -> String {
    let details = details(body);
    let message = ["message", "error", "detail"].iter().find_map(|field| details[field].as_str());
    let Some(message) = message else { return body.to_string() };
    let kind = details["code"].as_str().or(details["type"].as_str()).map(String::from);
    let field = details["param"].as_str().filter(|field| !message.contains(field)).map(|field| format!("in '{field}'"));
    let notes: Vec<_> = kind.into_iter().chain(field).collect();
    if notes.is_empty() { message.into() } else { format!("{message} ({})", notes.join(" ")) }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let number = |name, unit: f64| {
        let count = header(headers, name)?.parse::<f64>().ok().filter(|count| *count >= 0.0)?;
        Some(Duration::from_secs_f64((count * unit).min(1e9)))
    };
    let date =
        || httpdate::parse_http_date(header(headers, "retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
    number("retry-after-ms", 0.001).or_else(|| number("retry-after", 1.0)).or_else(date)
}
