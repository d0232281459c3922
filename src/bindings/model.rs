//! The chat client. The key stays on this side, out of reach of `vars()` and pickle.

use std::sync::Arc;

use pyo3::prelude::*;

use super::{channel::Message, errors::parse, job::Job};
use crate::model::{Client, Prompt};

#[pyclass(frozen, module = "perdure._core")]
struct ChatClient(Arc<Client>);

#[pymethods]
impl ChatClient {
    #[new]
    fn new(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(Client::new(parse(settings)?)?)))
    }

    fn address(&self) -> &str {
        self.0.address()
    }

    /// The job's result is `(text, (input tokens, output tokens), [(id, name, arguments)], model)`.
    fn ask(&self, job: &Job, prompt: &Bound<'_, PyAny>, streams: bool) -> PyResult<()> {
        let prompt: Prompt = parse(prompt)?;
        let (client, channel, id) = (self.0.clone(), job.channel.clone(), job.id);
        job.run(job.abandonable(async move {
            let post = move |text: &str| channel.post(id, Message::Token(text.into()));
            let reply = client.ask(prompt, if streams { Some(&post) } else { None }).await?;
            let calls: Vec<_> = reply.tool_calls.into_iter().map(|call| (call.id, call.name, call.arguments)).collect();
            Ok((reply.text, (reply.input_tokens, reply.output_tokens), calls, reply.model))
        }));
        Ok(())
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ChatClient>()
}
