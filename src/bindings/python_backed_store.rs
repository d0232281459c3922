//! A store whose methods the user has written in Python.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;

use super::{
    channel::{Channel, Message},
    request::{Operation, Request, Response, expect_response},
};
use crate::{
    error::Result,
    journal::Name,
    store::{Append, Store},
};

/// How long a request waits for the thread that began the operation, which may be busy in an agent.
const FALLBACK_DELAY: Duration = Duration::from_millis(100);

/// A custom store as one job sees it. Each method call is posted to that job's channel.
pub struct PythonBackedStore {
    pub key: u64,
    pub job: u64,
    pub channel: Arc<Channel>,
    /// The channel to which a request also goes when it is not answered soon through `channel`.
    pub fallback: Option<Arc<Channel>>,
}

impl PythonBackedStore {
    async fn request(&self, operation: Operation) -> Result<Response> {
        let (request, mut answer) = Request::new(self.key, operation);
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
