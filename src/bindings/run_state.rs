//! A run's state, read from Python piece by piece.

use std::{collections::HashMap, sync::Arc};

use pyo3::{prelude::*, types::PyDict};

use super::{
    action::PyAction,
    question::question,
    scope::{PyScope, lazily},
    value::PyBlob,
};
use crate::{
    journal::{
        Cancellation, Checkpoint, Detail, HistoryEvent, HistoryEventKind, Kind, Millis, Name, NotDone, PassedSteps,
        State, Stored,
    },
    runner::Action,
    world::{RealWorld, World},
};

#[pyclass(frozen, module = "perdure._core")]
pub struct RunState(pub State);

/// Converts a history event to a dict. `step` is the step's current name and kind, if the workflow still has it.
pub fn describe<'py>(
    py: Python<'py>,
    event: &HistoryEvent,
    step: Option<(&Name, Kind)>,
) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    let result = |value: Option<&Stored>| fields.set_item("result", lazily(value.map(|value| ("result", value))));
    let status = match &event.kind {
        HistoryEventKind::Completed { result: value, writes, not_done } => {
            let outcome = not_done.map(|why| match why {
                NotDone::Declined => "declined",
                NotDone::ToolError => "tool_error",
            });
            fields.set_item("outcome", outcome)?;
            let set = writes.iter().filter_map(|(key, value)| Some((&**key, value.as_ref()?)));
            let deleted = writes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| &**key);
            fields.set_item("writes", lazily(set))?;
            fields.set_item("deleted", deleted.collect::<Vec<_>>())?;
            result(value.as_ref()).map(|()| "completed")
        }
        HistoryEventKind::Skipped { missing } => fields.set_item("missing", missing.as_deref()).map(|()| "skipped"),
        HistoryEventKind::Failed(error) => {
            fields.set_item("error", pythonize::pythonize(py, error)?).map(|()| "failed")
        }
        HistoryEventKind::Chose(arm) => fields.set_item("detail", &**arm).map(|()| "decided"),
        HistoryEventKind::Asked { prompt } => fields.set_item("detail", prompt).map(|()| "asked"),
        HistoryEventKind::Answered { value, by } => {
            fields.set_item("by", by).and(result(Some(value))).map(|()| "answered")
        }
        HistoryEventKind::Voted { value, by } => fields.set_item("by", by).and(result(Some(value))).map(|()| "voted"),
        HistoryEventKind::Rejected { reason } => fields.set_item("detail", reason).map(|()| "rejected"),
        HistoryEventKind::Expired => Ok("expired"),
        HistoryEventKind::Undone => Ok("undone"),
        HistoryEventKind::ChangesAccepted => Ok("changes_accepted"),
    }?;
    fields.set_item("status", status)?;
    let path = step.map_or(event.step.clone(), |(name, _)| name.indexed(&event.step.split_indices().1));
    fields.set_item("path", &*path)?;
    fields.set_item("kind", step.map(|(_, kind)| kind.label()))?;
    fields.set_item("usage", event.tokens.map(|tokens| (tokens.input, tokens.output)))?;
    fields.set_item("at", event.at)?;
    fields.set_item("attempt", event.attempt)?;
    fields.set_item("duration", event.took)?;
    Ok(fields)
}

/// Returns a function from a step's id in the journal to its present path.
fn path_finder(state: &State) -> impl Fn(&Name) -> String {
    let names: HashMap<&str, _> = state.outline.iter().map(|node| (&**node.identity(), &node.name)).collect();
    move |step| {
        let (identity, indices) = step.split_indices();
        names.get(identity).map_or(step.to_string(), |name| name.indexed(&indices).to_string())
    }
}

#[pymethods]
impl RunState {
    #[getter]
    fn id(&self) -> &str {
        &self.0.start.run_id
    }

    #[getter]
    fn workflow(&self) -> &str {
        &self.0.start.workflow
    }

    #[getter]
    fn version(&self) -> Option<&str> {
        self.0.version.as_deref()
    }

    #[getter]
    fn labels(&self) -> Vec<(String, String)> {
        self.0.start.labels.clone()
    }

    #[getter]
    fn status(&self) -> &'static str {
        self.0.status().label()
    }

    #[getter]
    fn times(&self) -> (Millis, Millis, Option<Millis>) {
        (self.0.created_at, self.0.updated_at, self.0.summary().wake_at.filter(|_| !self.0.is_over()))
    }

    #[getter]
    fn cursor(&self) -> &[u8] {
        &self.0.nonce.0
    }

    #[getter]
    fn origin(&self) -> Option<&str> {
        self.0.origin.as_deref()
    }

    #[getter]
    fn parent(&self) -> Option<&str> {
        self.0.start.parent.as_ref().map(|parent| &*parent.run_id)
    }

    #[getter]
    fn priority(&self) -> i32 {
        self.0.start.priority.unwrap_or(0)
    }

    /// Returns the ids of the run's children, or `None` unless the state holds them all.
    fn children(&self) -> Option<Vec<&str>> {
        self.0.spawned.holds_from(0).then(|| self.0.spawned.since(0).map(|id| &**id).collect())
    }

    /// Returns when the run was cancelled, by whom and why.
    fn cancellation(&self) -> Option<(Millis, Option<&str>, Option<&str>)> {
        let Cancellation { at, by, reason } = &self.0.cancellation;
        self.0.cancelled.then_some((*at, by.as_deref(), reason.as_deref()))
    }

    /// Returns the id of each child that is yet to be cancelled, with the action that does it.
    fn child_cancellations(&self) -> Vec<(&str, PyAction)> {
        let cancel = |step: &Name| PyAction(Arc::new(Action::CancelChild { parent: self.0.nonce, step: step.clone() }));
        self.0.children.unwanted().map(|(step, id)| (&**id, cancel(step))).collect()
    }

    /// Returns what the run waits for, with each step under its present name.
    fn waiting_for<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (mut waits, path) = (self.0.waiting_for(), path_finder(&self.0));
        waits.iter_mut().for_each(|wait| wait.step = path(&wait.step).into());
        Ok(pythonize::pythonize(py, &waits)?)
    }

    #[getter]
    fn usage(&self) -> (u64, u64) {
        (self.0.tokens.input, self.0.tokens.output)
    }

    #[getter]
    fn usage_by_model(&self) -> Vec<(&str, u64, u64)> {
        self.0.tokens_by_model.iter().map(|(model, tokens)| (&**model, tokens.input, tokens.output)).collect()
    }

    fn outline<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize::pythonize(py, &*self.0.outline)?)
    }

    /// Returns how far each step of the outline has come.
    fn progress<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize::pythonize(py, &py.detach(|| self.0.progress()))?)
    }

    /// Whether `scope`, `output` and `outline` can be used.
    fn has_values(&self) -> bool {
        self.0.detail >= Detail::Live
    }

    /// Whether `history`, `checkpoints` and `memos` are complete.
    fn has_history(&self) -> bool {
        self.0.detail == Detail::Whole && self.0.history.holds_from(0) && self.0.checkpoints.holds_from(0)
    }

    /// Whether the step has ended, so long ago that its history may have been dropped.
    fn has_forgotten(&self, step: &str) -> bool {
        !self.has_history() && (self.0.steps.get(step).finished || PassedSteps::of(&self.0).contains(&step.into()))
    }

    /// Returns the class and message of each failure that the state still holds.
    fn recent_errors(&self) -> Vec<(&str, &str)> {
        let in_history = self.0.history.since(0).filter_map(|event| match &event.kind {
            HistoryEventKind::Failed(error) => Some(&**error),
            _ => None,
        });
        let latest = self.0.steps.iter().filter_map(|(_, step)| Some(&step.details().failure.as_ref()?.0));
        in_history.chain(latest).map(|error| (&*error.class, &*error.message)).collect()
    }

    /// Returns the memo that the planner at this path recorded in each round.
    fn memos(&self, path: &str) -> Vec<PyBlob> {
        let path = Name::from(path);
        let (name, indices) = path.split_indices();
        let step = self.0.outline.iter().find(|node| *node.name == *name).map(|node| node.identity().indexed(&indices));
        step.iter()
            .flat_map(|step| self.0.steps.get(step).details().rounds.values())
            .map(|round| PyBlob(round.memo.clone()))
            .collect()
    }

    fn output(&self) -> Option<PyBlob> {
        self.0.output.as_ref().map(|output| PyBlob(output.blob()))
    }

    fn scope(&self) -> PyScope {
        PyScope(self.0.branches.merged())
    }

    /// Returns the step that failed, as the journal names it, and its error. A failed undo takes precedence.
    fn failure<'py>(&self, py: Python<'py>) -> PyResult<Option<(&str, Bound<'py, PyAny>)>> {
        let failure = self.0.undo_failure.as_ref().or(self.0.failure.as_ref());
        failure.map(|failure| Ok((&*failure.step, pythonize::pythonize(py, &failure.error)?))).transpose()
    }

    /// Whether the run has stopped on an error. Only `resume` can continue such a run, if anything can.
    fn has_failed(&self) -> bool {
        self.0.has_failed()
    }

    fn is_unwinding(&self) -> bool {
        self.0.is_unwinding()
    }

    fn pending<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        self.0
            .questions
            .answerable(RealWorld.now())
            .map(|asked| question(py, &self.0.start, self.0.nonce, asked))
            .collect()
    }

    /// Returns the question with this id, open or closed, if the state holds it. It also says whether the run waits for
    /// a retry.
    fn question<'py>(&self, py: Python<'py>, id: &str) -> PyResult<Option<Bound<'py, PyDict>>> {
        let Some(asked) = self.0.questions.get(id) else { return Ok(None) };
        let fields = question(py, &self.0.start, self.0.nonce, asked)?;
        fields.set_item("has_failed", self.0.can_be_retried()).map(|()| Some(fields))
    }

    /// Returns the paths of the steps that have an open question.
    fn asking_paths(&self) -> Vec<String> {
        let path = path_finder(&self.0);
        self.0.questions.iter_open().map(|asked| path(&asked.step)).collect()
    }

    fn can_be_retried(&self) -> bool {
        self.0.can_be_retried()
    }

    /// Returns each checkpoint as `(path, name, at, attempt, value)`.
    fn checkpoints(&self) -> Vec<(String, &str, Millis, u32, PyBlob)> {
        let path = path_finder(&self.0);
        let checkpoints = self.0.checkpoints.since(0);
        checkpoints
            .map(|Checkpoint { step, name, at, attempt, value }| {
                (path(step), &**name, *at, *attempt, PyBlob(value.clone()))
            })
            .collect()
    }

    fn history<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let nodes: HashMap<&str, _> = self.0.outline.iter().map(|node| (&**node.identity(), node)).collect();
        let record = |event: &HistoryEvent| {
            let node = nodes.get(event.step.split_indices().0).filter(|node| !node.name.is_empty());
            describe(py, event, node.map(|node| (&node.name, node.kind)))
        };
        self.0.history.since(0).map(record).collect()
    }
}
