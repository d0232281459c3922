//! A store whose methods the user has written in Python.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{
    channel::{Channel, Message},
    request::{Operation, Request, Response, expect_response},
};
use crate::{
    error::Result,
    journal::{Millis, Name},
    store::{Append, Store, deadline::Deadline},
};

/// How long a request waits for the thread that began the operation, which may be busy in an agent.
const FALLBACK_DELAY: Duration = Duration::from_millis(100);

/// A custom store as one job sees it. Each method call is posted to that job's channel.
pub struct PythonBackedStore {
    pub key: u64,
    pub job: u64,
    pub lease: Millis,
    pub channel: Arc<Channel>,
    /// The channel to which a request also goes when it is not answered soon through `channel`.
    pub fallback: Option<Arc<Channel>>,
}

impl PythonBackedStore {
    /// Calls a method, and calls it again if it does not return in time. The earlier call cannot be stopped, so its
    /// result still counts.
    async fn request(&self, operation: Operation) -> Result<Response> {
        let (mut calls, mut deadlines, mut latest) = (FuturesUnordered::new(), Deadline::series(self.lease), None);
        loop {
            // A request that no thread has taken yet is waiting for this process, and not for the store.
            if latest.as_ref().is_none_or(|is_claimed: &Arc<AtomicBool>| is_claimed.load(SeqCst)) {
                let (request, answer) = Request::new(self.key, operation.clone());
                latest = Some(request.claim_flag());
                calls.push(self.post(request, answer));
            }
            let first_success = async {
                loop {
                    match calls.next().await.expect("a call is under way") {
                        Err(_) if !calls.is_empty() => {}
                        outcome => return outcome,
                    }
                }
            };
            let limit = deadlines.next().map_or(Duration::MAX, |deadline| deadline.for_bytes(operation.size()));
            if let Ok(outcome) = tokio::time::timeout(limit, first_success).await {
                return outcome;
            }
        }
    }

    async fn post(
        &self,
        request: Request,
        mut answer: impl Future<Output = Result<Response>> + Unpin,
    ) -> Result<Response> {
        let Some(fallback) = &self.fallback else {
            self.channel.post(self.job, Message::with(request));
            return answer.await;
        };
        self.channel.post(self.job, Message::with(request.clone()));
        match tokio::time::timeout(FALLBACK_DELAY, &mut answer).await {
            Ok(answer) => answer,
            Err(_) => {
                fallback.post(self.job, Message::with(request));
                answer.await
            }
        }
    }
}

#[async_trait]
impl Store for PythonBackedStore {
    async fn append(&self, append: &Append) -> Result<bool> {
        expect_response!(
            self.request(Operation::Append(append.start.run_id.clone(), append.seq, append.bytes.clone())).await,
            Response::Accepted
        )
    }

    async fn load(&self, run_id: &str, start: u64) -> Result<Vec<Bytes>> {
        expect_response!(self.request(Operation::Load(run_id.into(), start)).await, Response::Entries)
    }

    async fn delete(&self, run_id: &str) -> Result<()> {
        self.request(Operation::Delete(run_id.into())).await.map(drop)
    }

    async fn run_ids(&self) -> Result<Vec<Name>> {
        expect_response!(self.request(Operation::RunIds).await, Response::Ids)
    }

    fn checks_nonce(&self) -> bool {
        false
    }
}
