//! Reads an HTTP response, whole or streamed, and notes its tokens on the way.

use bytes::Bytes;
use reqwest::Response;
use serde_json::Value;

use super::{
    bill::Bill,
    completion::Completion,
    failure::{Attempt, RequestFailure},
    http::Deadline,
    json::{self, text},
    paragraphs::Paragraphs,
    protocol::{Protocol, Stream},
    sse::SseParser,
};
use crate::error::Error;

/// The limit on a response's size. It is large because a stream spends some 300 bytes on each token.
const MAX_MEBIBYTES: usize = 64;

pub struct ResponseReader<'a> {
    protocol: &'a dyn Protocol,
    sent: &'a Value,
    response: Response,
    bill: &'a Bill,
    size: usize,
}

impl<'a> ResponseReader<'a> {
    pub fn new(protocol: &'a dyn Protocol, sent: &'a Value, response: Response, bill: &'a Bill) -> Self {
        bill.begin_request();
        Self { protocol, sent, response, bill, size: 0 }
    }

    pub async fn read_whole(mut self) -> Attempt<Completion> {
        let mut bytes = Vec::new();
        let reading = async {
            while let Some(chunk) = self.next_chunk().await? {
                bytes.extend_from_slice(&chunk);
            }
            Attempt::Ok(())
        };
        let read = reading.await;
        // An error status is reported first, since it says more than a failure to read the body.
        if !self.response.status().is_success() {
            return Err(RequestFailure::of_response(self.response.status(), self.response.headers(), &bytes));
        }
        read?;
        let body = parse(&bytes)?;
        self.bill.update(self.protocol.charges(&body));
        self.completion(&body)?.ok_or_else(|| not_a_reply(&bytes))
    }

    /// The deadline applies to each silence. `said` is the text of the turn's earlier parts.
    pub async fn read_stream(
        mut self,
        deadline: &Deadline<'_>,
        said: &str,
        mut deliver: impl FnMut(&str),
    ) -> Attempt<Completion> {
        let (mut stream, mut events) =
            (Stream { said: Paragraphs::after(said.into()), ..Stream::default() }, SseParser::default());
        while !stream.is_closed
            && let Some(chunk) = deadline.limit(self.next_chunk()).await?
        {
            for event in events.feed(&chunk) {
                stream.is_closed |= event == "[DONE]";
                if stream.is_closed {
                    break;
                }
                let event = parse(event.as_bytes())?;
                let failure = RequestFailure::within(&event);
                let delivered = stream.said.text.len();
                self.protocol.add_event(event, &mut stream);
                self.bill.update(self.protocol.charges(&stream.body));
                failure.map_or(Ok(()), Err)?;
                deliver(&stream.said.text[delivered..]);
            }
        }
        // Some servers send no closing event, but a reason for stopping shows as well that the reply is whole.
        let has_ended = |completion: &Completion| stream.is_closed || !completion.reason.is_empty();
        let completion = self.completion(&stream.body)?.filter(has_ended);
        completion.ok_or_else(|| RequestFailure::transient("the stream ended before the reply did".into()))
    }

    fn completion(&self, body: &Value) -> Attempt<Option<Completion>> {
        RequestFailure::within(body).map_or(Ok(()), Err)?;
        Ok(self
            .protocol
            .read(body, self.sent)
            .map(|completion| Completion { model: text(&body["model"]).into(), ..completion }))
    }

    async fn next_chunk(&mut self) -> Attempt<Option<Bytes>> {
        let chunk = self.response.chunk().await?;
        self.size += chunk.as_ref().map_or(0, Bytes::len);
        if self.size > MAX_MEBIBYTES << 20 {
            let message = format!("the response is larger than {MAX_MEBIBYTES} MiB");
            return Err(RequestFailure::permanent(Error::Model(message, None)));
        }
        Ok(chunk)
    }
}

fn parse(body: &[u8]) -> Attempt<Value> {
    json::parse(body).ok_or_else(|| not_a_reply(body))
}

fn not_a_reply(body: &[u8]) -> RequestFailure {
    let message =
        format!("the response is not a chat reply; is base_url right? It was: {}", String::from_utf8_lossy(body));
    RequestFailure::permanent(Error::Model(message, None))
}
