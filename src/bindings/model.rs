//! The chat client. The key stays on this side, out of reach of `vars()` and pickle.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use pyo3::prelude::*;

use super::{channel::Message, errors::parse, job::Job, task::PyTask};
use crate::{
    journal::Tokens,
    model::{Bill, Charge, Client, Prompt},
    runner::Meter,
};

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
    fn ask(&self, job: &Job, prompt: &Bound<'_, PyAny>, streams: bool, task: Option<Py<PyTask>>) -> PyResult<PyBill> {
        let (prompt, bill): (Prompt, _) = (parse(prompt)?, Arc::new(self.0.new_bill()));
        let (client, channel, id, shared_bill) = (self.0.clone(), job.channel.clone(), job.id, bill.clone());
        let revocation = OptionFuture::from(task.as_ref().map(Py::get).map(|PyTask { inner, .. }| {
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
        let metering = task.map(|task| {
            let bill = bill.clone();
            let tokens =
                |Charge { model, input_tokens: input, output_tokens: output }| (model, Tokens { input, output });
            let meter = task.get().inner.start_meter(move || bill.charges().into_iter().map(tokens).collect());
            (task, meter)
        });
        job.start(job.abandonable(work), |py, reply| Ok(pythonize::pythonize(py, &reply)?.unbind()));
        Ok(PyBill { bill, metering })
    }
}

#[pyclass(frozen, name = "Bill", module = "perdure._core")]
struct PyBill {
    bill: Arc<Bill>,
    metering: Option<(Py<PyTask>, Arc<Meter>)>,
}

#[pymethods]
impl PyBill {
    /// Records the tokens in the task's run, and returns each charge as `(input tokens, output tokens)`.
    fn close(&self) -> Vec<(u64, u64)> {
        self.metering.iter().for_each(|(task, meter)| task.get().inner.stop_meter(meter.clone()));
        self.bill.charges().into_iter().map(|charge| (charge.input_tokens, charge.output_tokens)).collect()
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ChatClient>()?;
    module.add_class::<PyBill>()
}
