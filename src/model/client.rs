//! One question to a model: its attempts, and the reading of the reply.

use std::time::Duration;

use bytes::Bytes;
use reqwest::{Response, header::CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::time::{sleep, timeout};

use super::{
    chat::{Prompt, Reply},
    endpoint::Endpoint,
    failure::RequestFailure,
    http,
    protocol::{Api, PartialReply},
    rate_limit,
    sse::SseParser,
};
use crate::error::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The limit on a response's size. It is large because a stream spends some 300 bytes on each token.
const MAX_MEBIBYTES: usize = 64;
const MAX_MESSAGE_CHARS: usize = 1000;

/// A chat client's settings. The type has no `Debug`, since it holds the key.
#[derive(Deserialize)]
pub struct Settings {
    pub api: Api,
    pub model: String,
    pub base_url: Option<String>,
    pub api_key: Option<String>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
    /// The timeout, in milliseconds.
    pub timeout: u64,
    pub max_retries: u32,
    /// The least milliseconds between requests.
    pub interval: Option<u64>,
    pub headers: Vec<(String, String)>,
    pub options: Map<String, Value>,
}

pub type OnToken = dyn Fn(&str) + Send + Sync;
type Attempt<T> = std::result::Result<T, RequestFailure>;

pub struct Client {
    settings: Settings,
    endpoint: Endpoint,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        Ok(Self { endpoint: Endpoint::new(&settings)?, settings })
    }

    pub fn address(&self) -> &str {
        &self.endpoint.address
    }

    /// Asks the model, and retries transient failures. With `on_token` the reply is streamed. Dropping the future drops
    /// the request.
    pub async fn ask(&self, mut prompt: Prompt, on_token: Option<&OnToken>) -> Result<Reply> {
        if self.endpoint.lacks_key {
            let variable = self.settings.api.protocol().key_variable();
            return Err(
                self.explain(Error::Model(format!("there is no API key; set {variable} or pass api_key"), None), "")
            );
        }
        let mut attempt = 1;
        loop {
            let mut has_delivered = false;
            let failure = match self.attempt(&prompt, on_token, &mut has_delivered).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            if matches!(failure.error, Error::Model(_, Some(400))) && prompt.schema.take().is_some() {
                continue;
            }
            if !failure.is_transient || has_delivered || attempt > self.settings.max_retries {
                let note = if attempt > 1 { format!(" (after {attempt} attempts)") } else { String::new() };
                return Err(self.explain(failure.error, &note));
            }
            if let Some(wait) = failure.wait.filter(|wait| *wait > LONGEST_WAIT) {
                let note = format!(" (the server asks for a wait of {} s, which is too long)", wait.as_secs());
                return Err(self.explain(failure.error, &note));
            }
            sleep(failure.pause(attempt)).await;
            attempt += 1;
        }
    }

    async fn attempt(&self, prompt: &Prompt, on_token: Option<&OnToken>, has_delivered: &mut bool) -> Attempt<Reply> {
        let Self { settings, endpoint } = self;
        let request = (http::client_for(&endpoint.url)?.post(endpoint.url.clone()))
            .json(&self.body(prompt, on_token.is_some()))
            .headers(endpoint.headers.clone());
        if let Some(interval) = settings.interval {
            rate_limit::wait_for_slot(&endpoint.address, &settings.model, Duration::from_millis(interval)).await;
        }
        let Some(on_token) = on_token else {
            return self.in_time(async { self.read_whole(request.send().await?).await }).await;
        };
        let response = self.in_time(async { Ok(request.send().await?) }).await?;
        let mut deliver = |text: &str| {
            if !text.is_empty() {
                *has_delivered = true;
                on_token(text);
            }
        };
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        if response.status().is_success() && !kind.is_some_and(|kind| kind.starts_with("application/json")) {
            self.read_stream(response, deliver).await
        } else {
            self.in_time(self.read_whole(response)).await.inspect(|reply| deliver(&reply.text))
        }
    }

    fn body(&self, prompt: &Prompt, streams: bool) -> Value {
        let mut body = self.settings.api.protocol().body(&self.settings, self.endpoint.is_own_host, prompt, streams);
        if let Value::Object(fields) = &mut body {
            merge(fields, &self.settings.options);
            fields.retain(|_, value| !value.is_null());
        }
        body
    }

    async fn read_whole(&self, mut response: Response) -> Attempt<Reply> {
        let (mut body, mut size) = (Vec::new(), 0);
        let reading = async {
            while let Some(chunk) = next_chunk(&mut response, &mut size).await? {
                body.extend_from_slice(&chunk);
            }
            Attempt::Ok(())
        };
        let read = reading.await;
        // An error status is reported first, since it says more than a failure to read the body.
        if !response.status().is_success() {
            return Err(RequestFailure::of_response(response.status(), response.headers(), &body));
        }
        read?;
        let partial = self.settings.api.protocol().read(&parse(&body)?);
        partial.ok_or_else(|| not_a_reply(&body))?.finish(&self.settings.model)
    }

    async fn read_stream(&self, mut response: Response, mut deliver: impl FnMut(&str)) -> Attempt<Reply> {
        let (mut partial, mut events, mut size) = (PartialReply::default(), SseParser::default(), 0);
        while let Some(chunk) = self.in_time(next_chunk(&mut response, &mut size)).await? {
            for event in events.feed(&chunk) {
                let delivered = partial.text.len();
                match event.as_str() {
                    "[DONE]" => partial.is_closed = true,
                    event => self.settings.api.protocol().read_event(&parse(event.as_bytes())?, &mut partial),
                }
                deliver(&partial.text[delivered..]);
                if partial.is_closed {
                    return partial.finish(&self.settings.model);
                }
            }
        }
        // Some servers send no closing event, but a reason for stopping shows as well that the reply is whole.
        if partial.reason.is_empty() {
            return Err(RequestFailure::transient("the stream ended before the reply did".into()));
        }
        partial.finish(&self.settings.model)
    }

    async fn in_time<T>(&self, work: impl Future<Output = Attempt<T>>) -> Attempt<T> {
        let limit = Duration::from_millis(self.settings.timeout);
        timeout(limit, work).await.map_err(|_| {
            http::discard_connections(&self.endpoint.url);
            RequestFailure::transient(format!("timed out after {} s", limit.as_secs_f64()))
        })?
    }

    /// Adds the model and its address to an error, and hides secrets. They are hidden before the text is shortened, or
    /// half of one could stay.
    fn explain(&self, mut error: Error, note: &str) -> Error {
        if let Error::Model(message, _) | Error::ReplyCutOff(message) | Error::ReplyRefused(message) = &mut error {
            let shown: String = self.endpoint.secrets.hide(message).chars().take(MAX_MESSAGE_CHARS).collect();
            *message = format!("{} at {}: {shown}{note}", self.settings.model, self.address());
        }
        error
    }
}

fn merge(fields: &mut Map<String, Value>, options: &Map<String, Value>) {
    for (name, option) in options {
        match (fields.entry(name).or_insert(Value::Null), option) {
            (Value::Object(inner), Value::Object(options)) => merge(inner, options),
            (field, _) => *field = option.clone(),
        }
    }
}

async fn next_chunk(response: &mut Response, size: &mut usize) -> Attempt<Option<Bytes>> {
    let chunk = response.chunk().await?;
    *size += chunk.as_ref().map_or(0, Bytes::len);
    if *size > MAX_MEBIBYTES << 20 {
        return Err(RequestFailure::permanent(Error::Model(
            format!("the response is larger than {MAX_MEBIBYTES} MiB"),
            None,
        )));
    }
    Ok(chunk)
}

fn parse(body: &[u8]) -> Attempt<Value> {
    let parsed = serde_json::from_slice(body).map_err(|_| not_a_reply(body))?;
    RequestFailure::within(&parsed).map_or(Ok(parsed), Err)
}

fn not_a_reply(body: &[u8]) -> RequestFailure {
    let message =
        format!("the response is not a chat reply; is base_url right? It was: {}", String::from_utf8_lossy(body));
    RequestFailure::permanent(Error::Model(message, None))
}
