//! One question to a model, and the requests that it takes: retries, adjusted requests, and the parts of a paused turn.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use tokio::time::sleep;

use super::{
    adjustments::{Adjustment, Adjustments, LastingAdjustments},
    bill::Bill,
    chat::{Message, Prompt, ProviderData, Reply},
    completion::Completion,
    endpoint::{Credentials, Endpoint},
    failure::Attempt,
    http::{self, Deadline},
    omissions, openai_urls, rate_limit,
    request::Request,
    response::ResponseReader,
    settings::{Api, Settings},
};
use crate::error::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MAX_MESSAGE_CHARS: usize = 1000;
const MAX_PAUSES: u32 = 10;

pub type OnToken = dyn Fn(&str) + Send + Sync;

pub struct Client {
    settings: Settings,
    endpoint: Endpoint,
    lasting: LastingAdjustments,
}

impl Client {
    pub fn new(mut settings: Settings) -> Result<Self> {
        let endpoint = Endpoint::new(&settings)?;
        // A header that cannot be sent is refused now, and not at the first call.
        endpoint.credentials(&settings, None)?;
        settings.api = settings.api.or(openai_urls::names_responses(&endpoint.base).then_some(Api::Responses));
        Ok(Self { settings, endpoint, lasting: LastingAdjustments::default() })
    }

    pub fn address(&self) -> String {
        self.endpoint.address(self.api(self.lasting.get()), &self.settings.model)
    }

    pub fn new_bill(&self) -> Bill {
        Bill::new(self.settings.model.clone())
    }

    /// Asks the model for a finished reply. With `on_token` it is streamed. Dropping the future drops the request.
    pub async fn ask(&self, mut prompt: Prompt, on_token: Option<&OnToken>, bill: &Bill) -> Result<Reply> {
        let credentials = self.endpoint.credentials(&self.settings, prompt.api_key.as_deref())?;
        let mut adjustments = self.lasting.get();
        // A new process has to go on with the API on which the conversation's reasoning was made.
        let mut earlier = prompt.messages.iter().filter_map(|message| message.provider_data.as_ref());
        if earlier.any(|data| data.api == Api::Responses && self.endpoint.has_made(data, &self.settings.model)) {
            adjustments.add(Adjustment::UseResponses);
        }
        let warnings = omissions::omit_outdated(&mut prompt).into_iter().collect();
        PendingReply { client: self, prompt, on_token, bill, credentials, adjustments, warnings }.finish_turn().await
    }

    fn api(&self, adjustments: Adjustments) -> Api {
        self.settings.api.unwrap_or(if adjustments.has(Adjustment::UseResponses) { Api::Responses } else { Api::Chat })
    }
}

/// The state of one question while its requests are made.
struct PendingReply<'a> {
    client: &'a Client,
    prompt: Prompt,
    on_token: Option<&'a OnToken>,
    bill: &'a Bill,
    credentials: Credentials,
    adjustments: Adjustments,
    warnings: Vec<String>,
}

impl PendingReply<'_> {
    async fn finish_turn(&mut self) -> Result<Reply> {
        let Client { settings, endpoint, .. } = self.client;
        if endpoint.lacks_key(&self.credentials) {
            let variable = if settings.api == Some(Api::Anthropic) { "ANTHROPIC_API_KEY" } else { "OPENAI_API_KEY" };
            let message = format!("there is no API key; set {variable} or pass api_key");
            return Err(self.explain(Error::Model(message, None), ""));
        }
        let (mut turn, given) = (self.complete("").await?, self.prompt.messages.len());
        for _ in 0..MAX_PAUSES {
            if !turn.is_paused() {
                break;
            }
            let (content, provider_data) = (turn.text.as_str().into(), Some(self.provider_data(&turn)));
            self.prompt.messages.truncate(given);
            self.prompt.messages.push(Message { content, provider_data, ..Message::default() });
            let next = self.complete(&turn.text).await?;
            turn = turn.followed_by(next);
        }
        if turn.is_paused() {
            let message = format!("the turn is still paused after {MAX_PAUSES} continuations; ask for less at once");
            return Err(self.explain(Error::Model(message, None), ""));
        }
        Ok(Reply {
            provider_data: (!turn.is_plain).then(|| self.provider_data(&turn)),
            text: turn.text,
            tool_calls: turn.calls,
            model: if turn.model.is_empty() { settings.model.clone() } else { turn.model },
            warnings: std::mem::take(&mut self.warnings),
        })
    }

    /// Makes a request, adjusts it as the server asks, and retries transient failures. `said` is the turn's text so
    /// far.
    async fn complete(&mut self, said: &str) -> Result<Completion> {
        let mut attempt = 1;
        loop {
            let mut has_delivered = false;
            let failure = match self.attempt(said, &mut has_delivered).await {
                Ok(completion) => return Ok(completion),
                Err(failure) => failure,
            };
            if let Some(adjustment) = Adjustment::asked_for(&failure, &self.request()) {
                let cause = self.explain(failure.error, "");
                self.warnings.extend(adjustment.warning().map(|warning| format!("{warning}. {cause}")));
                self.adjustments.add(adjustment);
                continue;
            }
            if let Some(warning) =
                omissions::omit_refused(&mut self.prompt, self.client.api(self.adjustments), &failure)
            {
                self.warnings.push(format!("{warning}. {}", self.explain(failure.error, "")));
                continue;
            }
            if !failure.is_transient || has_delivered || attempt > self.client.settings.max_retries {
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

    async fn attempt(&self, said: &str, has_delivered: &mut bool) -> Attempt<Completion> {
        let (Client { settings, endpoint, lasting }, request) = (self.client, self.request());
        let (protocol, url) = (request.api.protocol(), endpoint.url(request.api, &settings.model));
        let body = protocol.body(&request);
        let post = (http::client_for(&url)?.post(url.clone())).json(&body).headers(self.credentials.headers.clone());
        if let Some(interval) = settings.interval {
            // Both of OpenAI's APIs count against one limit.
            let address = endpoint.address(self.client.api(Adjustments::default()), &settings.model);
            rate_limit::wait_for_slot(&address, &settings.model, Duration::from_millis(interval)).await;
        }
        let deadline = Deadline { url: &url, time: Duration::from_millis(settings.timeout) };
        let send = async {
            let response = post.send().await?;
            if response.status().is_success() {
                lasting.keep(self.adjustments);
            }
            Attempt::Ok(response)
        };
        let Some(on_token) = self.on_token else {
            let whole = async { ResponseReader::new(protocol, &body, send.await?, self.bill).read_whole().await };
            return deadline.limit(whole).await?.checked();
        };
        let response = deadline.limit(send).await?;
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_stream =
            response.status().is_success() && !kind.is_some_and(|kind| kind.starts_with("application/json"));
        let reader = ResponseReader::new(protocol, &body, response, self.bill);
        let deliver = |text: &str| {
            if !text.is_empty() {
                *has_delivered = true;
                on_token(text);
            }
        };
        let completion = if is_stream {
            reader.read_stream(&deadline, said, deliver).await
        } else {
            deadline.limit(reader.read_whole()).await
        };
        let completion = completion?.checked()?;
        // The server may have sent its text in one piece at the end.
        if !*has_delivered && !completion.text.is_empty() {
            on_token(&completion.text);
        }
        Ok(completion)
    }

    fn request(&self) -> Request<'_> {
        let (Client { settings, endpoint, .. }, adjustments) = (self.client, self.adjustments);
        let (api, streams) = (self.client.api(adjustments), self.on_token.is_some());
        Request { api, settings, endpoint, prompt: &self.prompt, adjustments, streams }
    }

    fn provider_data(&self, completion: &Completion) -> ProviderData {
        let Request { api, settings, endpoint, .. } = self.request();
        ProviderData { api, host: endpoint.host().into(), model: settings.model.clone(), turn: completion.turn.clone() }
    }

    /// Adds the model and its address to an error, and hides secrets. They are hidden before the text is shortened, or
    /// half of one could stay.
    fn explain(&self, mut error: Error, note: &str) -> Error {
        if let Error::Model(message, _) | Error::ReplyCutOff(message) | Error::ReplyRefused(message) = &mut error {
            let Request { api, settings: Settings { model, .. }, endpoint, .. } = self.request();
            let shown: String = self.credentials.secrets.hide(message).chars().take(MAX_MESSAGE_CHARS).collect();
            *message = format!("{model} at {}: {shown}{note}", endpoint.address(api, model));
        }
        error
    }
}
