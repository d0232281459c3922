//! The chat client. The key stays on this side, out of reach of `vars()` and pickle.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use pyo3::prelude::*;

use super::{channel::Message, errors::parse, job::Job, task::PyTask};
use crate::model::{Bill, Client, Prompt};

#[pyclass(frozen, module = "perdure._core")]
struct ChatClient(Arc<Client>);

#[pymethods]
impl ChatClient {
    #[new]
    fn new(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(Client::new(parse(settings)?)?)))
    }

    fn address(&self) -> String {
        self.0.address()
    }

    /// The job's result is a dict with the fields of `Reply`. The request is dropped when `task` is revoked.
    fn ask(&self, job: &Job, prompt: &Bound<'_, PyAny>, streams: bool, task: Option<&PyTask>) -> PyResult<PyBill> {
        let (prompt, bill): (Prompt, Arc<Bill>) = (parse(prompt)?, Arc::default());
        let (client, channel, id, shared_bill) = (self.0.clone(), job.channel.clone(), job.id, bill.clone());
        let revocation = OptionFuture::from(task.map(|PyTask { inner, .. }| {
            let (revocation, error) = (inner.revocation(), inner.revoked_error());
            async move {
                revocation.await;
                error
            }
        }));
        let work = async move {
            let post = move |text: &str| channel.post(id, Message::Token(text.into()));
            tokio::select! {
                biased;
                Some(error) = revocation => Err(error),
                reply = client.ask(prompt, if streams { Some(&post) } else { None }, &shared_bill) => reply,
            }
        };
        job.start(job.abandonable(work), |py, reply| Ok(pythonize::pythonize(py, &reply)?.unbind()));
        Ok(PyBill(bill))
    }
}

#[pyclass(frozen, name = "Bill", module = "perdure._core")]
struct PyBill(Arc<Bill>);

#[pymethods]
impl PyBill {
    /// Returns `(model, input tokens, output tokens)` for each request that has cost any so far.
    fn charges(&self) -> Vec<(String, u64, u64)> {
        self.0.charges().into_iter().map(|charge| (charge.model, charge.input_tokens, charge.output_tokens)).collect()
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ChatClient>()?;
    module.add_class::<PyBill>()
}
