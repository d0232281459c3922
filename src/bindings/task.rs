//! One call into Python: what it may read, and its ways to reply.

use std::sync::Arc;

use pyo3::{
    IntoPyObjectExt, intern,
    prelude::*,
    types::{PyDict, PyString, PyTuple},
};

use super::{
    job::Job,
    question::question,
    reply::PyReply,
    scope::PyScope,
    value::{PyBlob, decode_with, encode_plain},
};
use crate::{
    engine::{CallKind, Reply, timer_end},
    error::Error,
    journal::{Asked, LastResult, Name, Resolution, Round, Scope, Start, Tokens},
    runner::Task,
};

/// Returns the name under which a crash test knows a step. That of a child run follows its workflow's name.
pub fn crash_step(start: &Start, step: &Name) -> Name {
    match &start.parent {
        Some(_) => format!("{}/{step}", start.workflow).into(),
        None => step.clone(),
    }
}

#[pyclass(frozen, name = "Task", module = "perdure._core")]
pub struct PyTask {
    pub inner: Task,
    /// The scope is released before the reply, since a scope that is still shared has to be copied to be changed.
    scope: parking_lot::Mutex<Arc<Scope>>,
}

impl PyTask {
    /// Converts a task to `(task, number, plan, node, kind, arguments, needs_thread)`, which is all that the dispatcher
    /// needs to start it.
    ///
    /// A call needs a thread if it is timed, or if other calls of its run may be in flight beside it.
    pub fn with_routing(py: Python<'_>, mut task: Task) -> PyResult<Py<PyAny>> {
        let this = Self { scope: std::mem::take(&mut task.call.scope).into(), inner: task };
        let (kind, arguments) = this.kind(py)?;
        let Task { number, context, call, .. } = &this.inner;
        let (number, plan, node) = (*number, context.plan.id, call.node);
        let needs_thread = call.concurrent || call.timeout.is_some();
        (this, number, plan, node, kind, PyTuple::new(py, arguments)?, needs_thread).into_py_any(py)
    }

    /// What the step is asked to do, and the arguments for that.
    fn kind<'py>(&self, py: Python<'py>) -> PyResult<(&'py Bound<'py, PyString>, Vec<Py<PyAny>>)> {
        Ok(match &self.inner.call.kind {
            CallKind::Run => (intern!(py, "run"), vec![]),
            CallKind::Plan(rounds) => {
                let Task { context, call, .. } = &self.inner;
                let round = |round: &Round| {
                    let children = round.picks.iter().map(|pick| context.plan.child_at(call.node, &pick.step));
                    let outcome = |(child, result): (_, &LastResult)| {
                        let value = result.value.as_ref().map(|value| PyBlob(value.blob()));
                        (child, value, result.is_declined, result.changed_arguments.clone().map(PyBlob))
                    };
                    let outcomes: Vec<_> = children.zip(&round.results).map(outcome).collect();
                    let pinned: Vec<_> = round.pinned.iter().map(|(_, value)| PyBlob(value.blob())).collect();
                    let conflicts: Vec<_> = round.conflicts.iter().map(ToString::to_string).collect();
                    (PyBlob(round.memo.clone()), outcomes, pinned, conflicts)
                };
                (intern!(py, "plan"), vec![rounds.values().map(round).collect::<Vec<_>>().into_py_any(py)?])
            }
            CallKind::Recover(error) => (intern!(py, "recover"), vec![pythonize::pythonize(py, error)?.unbind()]),
            CallKind::Undo { result, .. } => {
                (intern!(py, "undo"), vec![result.as_ref().map(|result| PyBlob(result.blob())).into_py_any(py)?])
            }
            CallKind::Choose => (intern!(py, "choose"), vec![]),
            CallKind::Test { .. } => (intern!(py, "test"), vec![]),
            CallKind::Items => (intern!(py, "items"), vec![]),
            CallKind::Prompt => (intern!(py, "prompt"), vec![]),
            CallKind::Accept { answer, answer_type, by, .. } => {
                let answer = PyBlob(answer.clone()).into_py_any(py)?;
                (intern!(py, "accept"), vec![answer, answer_type.into_py_any(py)?, by.into_py_any(py)?])
            }
            CallKind::Default => (intern!(py, "default"), vec![]),
            CallKind::Time => (intern!(py, "time"), vec![]),
            CallKind::Child(_) => unreachable!("the runner starts children itself"),
        })
    }
}

/// Holds the replies of one iteration of an event loop, so that they wake the runtime once and share a commit.
#[pyclass(frozen, module = "perdure._core")]
#[derive(Default)]
pub struct ReplyBatch(parking_lot::Mutex<Vec<(Py<PyTask>, Reply)>>);

#[pymethods]
impl ReplyBatch {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn flush(&self) {
        let replies = std::mem::take(&mut *self.0.lock());
        replies.into_iter().for_each(|(task, reply)| task.get().inner.reply(reply));
    }
}

/// How a reply travels. Without a route it goes to the runtime at once.
enum Route<'py> {
    /// The batch is flushed when the running loop has finished its iteration.
    Batch(Bound<'py, ReplyBatch>),
    /// The calling thread runs this job, and so makes the commit that follows.
    CallerRuns(Bound<'py, Job>),
}

/// The derived conversion would build an exception for each variant that does not match.
impl<'py> FromPyObject<'_, 'py> for Route<'py> {
    type Error = PyErr;

    fn extract(route: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(match route.cast::<Job>() {
            Ok(job) => Route::CallerRuns(job.to_owned()),
            Err(_) => Route::Batch(route.cast::<ReplyBatch>()?.to_owned()),
        })
    }
}

fn send(task: &Bound<'_, PyTask>, reply: Reply, route: Option<Route<'_>>) -> PyResult<()> {
    let (py, this) = (task.py(), task.get());
    *this.scope.lock() = Arc::default();
    match route {
        None => this.inner.reply(reply),
        Some(Route::CallerRuns(job)) => {
            job.get().reserve_for_caller();
            this.inner.reply(reply);
            job.get().run_on_caller(py);
        }
        Some(Route::Batch(batch)) => {
            if batch.get().0.lock().is_empty() {
                let running = py.import("asyncio")?.call_method0("get_running_loop")?;
                running.call_method1("call_soon", (batch.getattr("flush")?,))?;
            }
            batch.get().0.lock().push((task.clone().unbind(), reply));
        }
    }
    Ok(())
}

#[pymethods]
impl PyTask {
    #[getter]
    fn run_id(&self) -> &str {
        &self.inner.context.start.run_id
    }

    #[getter]
    fn labels(&self) -> Vec<(String, String)> {
        self.inner.context.start.labels.clone()
    }

    #[getter]
    fn opaque(&self) -> Vec<String> {
        self.inner.context.opaque.clone()
    }

    /// The step's id in the journal.
    #[getter]
    fn step(&self) -> &str {
        &self.inner.call.step
    }

    #[getter]
    fn crash_step(&self) -> String {
        crash_step(&self.inner.context.start, &self.inner.call.step).to_string()
    }

    #[getter]
    fn path(&self) -> String {
        self.inner.path().to_string()
    }

    #[getter]
    fn attempt(&self) -> u32 {
        self.inner.call.attempt
    }

    #[getter]
    fn iteration(&self) -> u32 {
        match self.inner.call.kind {
            CallKind::Test { pass, .. } => pass,
            _ => self.inner.context.plan.iteration(self.inner.call.node, &self.inner.call.indices),
        }
    }

    #[getter]
    fn idempotency_key(&self) -> String {
        self.inner.idempotency_key()
    }

    #[getter]
    fn is_revoked(&self) -> bool {
        self.inner.is_revoked()
    }

    #[getter]
    fn is_repeat(&self) -> bool {
        self.inner.is_repeat
    }

    #[getter]
    fn total_failures(&self) -> u32 {
        self.inner.call.failures_ever
    }

    #[getter]
    fn nonce(&self) -> String {
        hex::encode(self.inner.context.nonce.0)
    }

    #[getter]
    fn argument(&self) -> Option<PyBlob> {
        self.inner.call.argument.clone().map(PyBlob)
    }

    #[getter]
    fn tokens_used(&self) -> u64 {
        self.inner.call.tokens.input.saturating_add(self.inner.call.tokens.output)
    }

    fn record_usage(&self, model: String, input: u64, output: u64) {
        self.inner.used(model, Tokens { input, output });
    }

    fn publish(&self, kind: &str, path: &str, data: &PyBlob) {
        self.inner.publish(kind.into(), path.into(), data.0.clone());
    }

    /// Whether the `ctx.sleep` with this checkpoint's name has begun and is over.
    fn has_slept(&self, name: &str) -> bool {
        timer_end(&self.inner.call.notes, name).is_some_and(|until| until <= self.inner.call.made_at)
    }

    fn scope(&self) -> PyScope {
        PyScope(self.scope.lock().clone())
    }

    /// The values of those keys that the scope has, decoded.
    ///
    /// `new_restorer(opaque)` makes the `restore` function of `decode_value`, once a value needs one.
    fn read<'py>(&self, keys: &Bound<'py, PyTuple>, new_restorer: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let (py, scope) = (keys.py(), self.scope().0);
        let mut made = None;
        let mut restorer = || match &made {
            Some(restorer) => Ok(Bound::clone(restorer)),
            None => Ok(made.insert(new_restorer.call1((self.opaque(),))?).clone()),
        };
        let values = PyDict::new(py);
        for key in keys {
            if let Some(value) = scope.get(key.cast::<PyString>()?.to_str()?) {
                values.set_item(key, decode_with(py, &value.blob(), &mut restorer)?)?;
            }
        }
        Ok(values)
    }

    /// Stops or restarts the clock of the call's timeout, which does not run while the call waits in a queue.
    /// A task arrives with its clock stopped, and each stop needs a restart of its own.
    fn set_queued(&self, is_queued: bool) {
        self.inner.set_queued(is_queued);
    }

    fn revoked_error(&self) -> PyErr {
        self.inner.revoked_error().into()
    }

    /// Returns the position among the step's checkpoints, and the value, of the checkpoint with this name.
    fn checkpoint(&self, name: &str) -> Option<(usize, PyBlob)> {
        self.inner.call.notes.get(name).map(|(place, value)| (*place, PyBlob(value.clone())))
    }

    /// Returns the questions that earlier calls of this step asked under this name and did not withdraw, oldest first.
    fn questions<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let describe = |Asked { question, resolution, .. }: &Asked| {
            let fields = PyDict::new(py);
            let data: Vec<_> = question.data.iter().map(|(key, value)| (&**key, PyBlob(value.clone()))).collect();
            fields.set_item("id", &*question.id)?;
            fields.set_item("prompt", &question.prompt)?;
            fields.set_item("data", data)?;
            fields.set_item("schema", &question.schema)?;
            fields.set_item("arguments_schema", question.arguments_schema())?;
            match resolution {
                Resolution::Answered(answer) => fields.set_item("answer", PyBlob(answer.clone()))?,
                Resolution::Expired => fields.set_item("expiry", question.expiry_message())?,
                Resolution::Open | Resolution::Withdrawn => {}
            }
            Ok(fields)
        };
        let is_wanted = |asked: &&Asked| {
            asked.question.asked_as.as_deref() == Some(name) && asked.resolution != Resolution::Withdrawn
        };
        self.inner.call.questions.iter().filter(is_wanted).map(describe).collect()
    }

    /// Returns the question in whose `meanwhile` the step runs.
    fn open_question<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let Task { context, call, .. } = &self.inner;
        call.open_question.as_ref().map(|asked| question(py, &context.start, context.nonce, asked)).transpose()
    }

    fn record_checkpoint(&self, job: &Job, name: &str, value: &PyBlob, is_failure: bool) {
        job.run(self.inner.note(name.into(), value.0.clone(), is_failure));
    }

    fn reply(this: &Bound<'_, Self>, reply: &PyReply, route: Option<Route<'_>>) -> PyResult<()> {
        send(this, reply.0.clone(), route)
    }

    /// Encodes the result and replies with it. False means that it is not plain data within the limits, and that
    /// nothing was sent.
    fn finish(
        this: &Bound<'_, Self>,
        result: &Bound<'_, PyAny>,
        max_bytes: usize,
        max_depth: usize,
        route: Option<Route<'_>>,
    ) -> PyResult<bool> {
        let Some(result) = encode_plain(result, max_bytes, max_depth)? else { return Ok(false) };
        send(this, Reply::Done { result, writes: Vec::new() }, route).map(|()| true)
    }

    /// Releases the run unchanged, because the code cannot read the values that it holds.
    fn refuse(&self, message: String) {
        self.inner.give_up(Error::WorkflowChanged(message));
    }
}
