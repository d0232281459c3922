//! One call into Python: what it may read, and its ways to reply.

use std::sync::Arc;

use pyo3::{IntoPyObjectExt, prelude::*, types::PyDict};

use super::{
    errors::parse,
    job::Job,
    ledger::{Keyed, keyed},
    snapshot::PyScope,
    value::PyBlob,
};
use crate::{
    engine::{Ask, Draft, Reply, Task},
    error::Error,
    journal::{Asked, Change, Millis, Resolution, Round, Scope, Tokens, Write},
    runner::Ticket,
};

#[pyclass(frozen, name = "Ticket", module = "perdure._core")]
pub struct PyTicket {
    pub ticket: Ticket,
    /// Let go of before the reply, since a scope that is still shared has to be copied to be changed.
    scope: parking_lot::Mutex<Arc<Scope>>,
}

impl PyTicket {
    pub fn new(mut ticket: Ticket) -> Self {
        Self { scope: std::mem::take(&mut ticket.call.scope).into(), ticket }
    }
}

/// `(key, value, appends)`; no value deletes the key.
type Writes<'py> = Vec<(String, Option<PyRef<'py, PyBlob>>, bool)>;
/// `(name, prompt, data, schema, answer_type)`
type DraftFields<'py> = (Option<String>, String, Keyed<'py>, String, Option<String>);

/// The id of an open question, or `(draft, timeout, (rejected question, reason))`.
#[derive(FromPyObject)]
enum AskFields<'py> {
    Open(String),
    New(DraftFields<'py>, Option<Millis>, Option<(String, String)>),
}

fn to_writes(writes: Writes<'_>) -> Vec<Write> {
    let write = |(key, value, appends): (String, Option<PyRef<PyBlob>>, bool)| {
        let change =
            value.map_or(Change::Delete, |value| if appends { Change::Append } else { Change::Set }(value.0.clone()));
        Write { key: key.into(), change }
    };
    writes.into_iter().map(write).collect()
}

fn to_draft((name, prompt, data, schema, answer_type): DraftFields<'_>) -> Draft {
    Draft { name: name.map(Into::into), prompt, data: keyed(data), schema, answer_type }
}

#[pyclass(frozen, name = "Reply", module = "perdure._core")]
pub struct PyReply(pub Reply);

#[pymethods]
impl PyReply {
    #[staticmethod]
    fn done(result: &PyBlob, writes: Writes<'_>) -> Self {
        Self(Reply::Done { result: result.0.clone(), writes: to_writes(writes) })
    }

    #[staticmethod]
    fn declined(result: &PyBlob) -> Self {
        Self(Reply::Declined(result.0.clone()))
    }

    #[staticmethod]
    fn planned(memo: &PyBlob, picks: Vec<(usize, Option<PyRef<'_, PyBlob>>)>, writes: Writes<'_>) -> Self {
        let picks = picks.into_iter().map(|(child, argument)| (child, argument.map(|blob| blob.0.clone()))).collect();
        Self(Reply::Planned { memo: memo.0.clone(), picks, writes: to_writes(writes) })
    }

    #[staticmethod]
    fn skipped(missing: &str) -> Self {
        Self(Reply::Skipped { missing: missing.into() })
    }

    #[staticmethod]
    fn failed(error: &Bound<'_, PyAny>, fault: &Bound<'_, PyAny>, expired: Vec<String>) -> PyResult<Self> {
        Ok(Self(Reply::Failed {
            error: parse(error)?,
            fault: parse(fault)?,
            expired: expired.into_iter().map(Into::into).collect(),
        }))
    }

    #[staticmethod]
    fn chose(arm: &str) -> Self {
        Self(Reply::Chose(arm.into()))
    }

    #[staticmethod]
    fn tested(met: bool) -> Self {
        Self(Reply::Tested(met))
    }

    #[staticmethod]
    fn items(items: &PyBlob) -> Self {
        Self(Reply::Items(items.0.clone()))
    }

    #[staticmethod]
    fn ask(draft: DraftFields<'_>, writes: Writes<'_>) -> Self {
        Self(Reply::Ask { draft: to_draft(draft), writes: to_writes(writes) })
    }

    #[staticmethod]
    fn paused(asks: Vec<AskFields<'_>>) -> Self {
        let ask = |fields| match fields {
            AskFields::Open(id) => Ask::Open(id.into()),
            AskFields::New(draft, timeout, rejects) => {
                Ask::New { draft: to_draft(draft), timeout, rejects: rejects.map(|(id, reason)| (id.into(), reason)) }
            }
        };
        Self(Reply::Paused(asks.into_iter().map(ask).collect()))
    }

    #[staticmethod]
    fn rejected(reason: String, again: Option<DraftFields<'_>>) -> Self {
        Self(Reply::Rejected { reason, again: again.map(to_draft) })
    }

    #[staticmethod]
    fn again() -> Self {
        Self(Reply::Again)
    }
}

#[pymethods]
impl PyTicket {
    #[getter]
    fn number(&self) -> u64 {
        self.ticket.number
    }

    /// The plan's number, and the step's index in it.
    #[getter]
    fn node(&self) -> (u64, usize) {
        (self.ticket.tenure.plan.id, self.ticket.call.node)
    }

    /// The name of the step's method to call, and its arguments.
    #[getter]
    fn task(&self, py: Python<'_>) -> PyResult<(&'static str, Vec<Py<PyAny>>)> {
        Ok(match &self.ticket.call.task {
            Task::Run => ("run", vec![]),
            Task::Plan(rounds) => {
                let Ticket { tenure, call, .. } = &self.ticket;
                let round = |round: &Arc<Round>| {
                    let children = round.picks.iter().map(|pick| tenure.plan.child_at(call.node, &pick.step));
                    let results =
                        round.results.iter().map(|result| result.as_ref().map(|result| PyBlob(result.blob())));
                    (PyBlob(round.memo.clone()), children.zip(results).collect::<Vec<_>>())
                };
                ("plan", vec![rounds.iter().map(round).collect::<Vec<_>>().into_py_any(py)?])
            }
            Task::Recover(error) => ("recover", vec![pythonize::pythonize(py, error)?.unbind()]),
            Task::Undo { result, .. } => {
                ("undo", vec![result.as_ref().map(|result| PyBlob(result.blob())).into_py_any(py)?])
            }
            Task::Choose => ("choose", vec![]),
            Task::Test { .. } => ("test", vec![]),
            Task::Items => ("items", vec![]),
            Task::Prompt => ("prompt", vec![]),
            Task::Accept { answer, answer_type, .. } => {
                ("accept", vec![PyBlob(answer.clone()).into_py_any(py)?, answer_type.into_py_any(py)?])
            }
            Task::Default => ("default", vec![]),
        })
    }

    #[getter]
    fn run_id(&self) -> &str {
        &self.ticket.tenure.start.run_id
    }

    #[getter]
    fn labels(&self) -> Vec<(String, String)> {
        self.ticket.tenure.start.labels.clone()
    }

    #[getter]
    fn opaque(&self) -> Vec<String> {
        self.ticket.tenure.opaque.clone()
    }

    /// The step's id in the journal.
    #[getter]
    fn step(&self) -> &str {
        &self.ticket.call.step
    }

    #[getter]
    fn path(&self) -> String {
        self.ticket.path().to_string()
    }

    #[getter]
    fn attempt(&self) -> u32 {
        self.ticket.call.attempt
    }

    #[getter]
    fn iteration(&self) -> u32 {
        match self.ticket.call.task {
            Task::Test { pass, .. } => pass,
            _ => self.ticket.call.indices.last().copied().unwrap_or(0),
        }
    }

    #[getter]
    fn idempotency_key(&self) -> String {
        self.ticket.idempotency_key()
    }

    /// The call cannot have the caller's thread to itself.
    #[getter]
    fn needs_thread(&self) -> bool {
        self.ticket.call.concurrent || self.ticket.call.timeout.is_some()
    }

    #[getter]
    fn is_revoked(&self) -> bool {
        self.ticket.is_revoked()
    }

    #[getter]
    fn is_repeat(&self) -> bool {
        self.ticket.is_repeat
    }

    #[getter]
    fn failures_ever(&self) -> u32 {
        self.ticket.call.failures_ever
    }

    #[getter]
    fn nonce(&self) -> String {
        hex::encode(self.ticket.tenure.nonce.0)
    }

    #[getter]
    fn argument(&self) -> Option<PyBlob> {
        self.ticket.call.argument.clone().map(PyBlob)
    }

    #[getter]
    fn tokens_used(&self) -> u64 {
        self.ticket.call.tokens.input.saturating_add(self.ticket.call.tokens.output)
    }

    fn used(&self, model: String, input: u64, output: u64) {
        self.ticket.used(model, Tokens { input, output });
    }

    fn take_scope(&self) -> PyScope {
        PyScope(std::mem::take(&mut self.scope.lock()))
    }

    fn revoked_error(&self) -> PyErr {
        self.ticket.revoked_error().into()
    }

    /// With its place among the step's checkpoints.
    fn noted(&self, name: &str) -> Option<(usize, PyBlob)> {
        self.ticket.call.notes.get_full(name).map(|(place, _, value)| (place, PyBlob(value.clone())))
    }

    /// What earlier calls of this step asked under this name and did not withdraw, oldest first.
    fn asked<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let describe = |Asked { question, resolution, .. }: &Asked| {
            let fields = PyDict::new(py);
            let data: Vec<_> = question.data.iter().map(|(key, value)| (&**key, PyBlob(value.clone()))).collect();
            fields.set_item("id", &*question.id)?;
            fields.set_item("prompt", &question.prompt)?;
            fields.set_item("data", data)?;
            fields.set_item("schema", &question.schema)?;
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
        self.ticket.call.questions.iter().filter(is_wanted).map(describe).collect()
    }

    fn note(&self, job: &Job, name: &str, value: &PyBlob, is_failure: bool) {
        job.run(self.ticket.note(name.into(), value.0.clone(), is_failure));
    }

    fn reply(&self, reply: &PyReply) {
        self.ticket.reply(reply.0.clone());
    }

    /// Hands the run back untouched, because the code cannot read what it holds.
    fn refuse(&self, message: String) {
        self.ticket.give_up(Error::WorkflowChanged(message));
    }
}
