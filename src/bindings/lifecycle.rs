//! A run's lifecycle events, on their way to Python's listeners.

use std::{collections::HashMap, sync::Arc};

use pyo3::{IntoPyObjectExt, intern, prelude::*};

use super::{
    channel::{Converted, Payload},
    run_state::{RunState, describe},
};
use crate::{
    engine::Progress,
    journal::{HistoryEvent, State},
    runner::{ExecutionContext, LifecycleEvent},
};

pub struct Notification {
    pub context: Arc<ExecutionContext>,
    pub event: OwnedLifecycleEvent,
}

impl Payload for Notification {
    fn into_python(self: Box<Self>, py: Python<'_>) -> PyResult<Converted<'_>> {
        Ok((intern!(py, "on_event"), to_python(py, &self.context, self.event)?))
    }
}

/// A [`LifecycleEvent`] that borrows nothing, so that it can wait in a channel.
pub enum OwnedLifecycleEvent {
    Began,
    History(Vec<HistoryEvent>),
    Progress(Progress),
    Ended(Box<State>),
}

impl From<LifecycleEvent<'_>> for OwnedLifecycleEvent {
    fn from(event: LifecycleEvent) -> Self {
        match event {
            LifecycleEvent::Began => OwnedLifecycleEvent::Began,
            LifecycleEvent::History(events) => OwnedLifecycleEvent::History(events),
            LifecycleEvent::Progress(progress) => OwnedLifecycleEvent::Progress(progress),
            LifecycleEvent::Ended(state) => OwnedLifecycleEvent::Ended(Box::new(state.clone())),
        }
    }
}

/// Converts an event to `(plan, run_id, nonce, content)`. The content is `None` when the run begins, and otherwise the
/// new history events, the progress by path, or the run that has ended.
fn to_python(py: Python<'_>, context: &ExecutionContext, event: OwnedLifecycleEvent) -> PyResult<Py<PyAny>> {
    let line = |event: &HistoryEvent| {
        let node = context.plan.find(event.step.split_indices().0).map(|node| &context.plan.nodes[node]);
        describe(py, event, node.map(|node| (&node.name, node.spec.behaviour.kind())))
    };
    let content = match event {
        OwnedLifecycleEvent::Began => py.None(),
        OwnedLifecycleEvent::History(events) => {
            events.iter().map(line).collect::<PyResult<Vec<_>>>()?.into_py_any(py)?
        }
        OwnedLifecycleEvent::Progress(progress) => {
            progress.iter().map(|(path, counts)| (&**path, counts)).collect::<HashMap<_, _>>().into_py_any(py)?
        }
        OwnedLifecycleEvent::Ended(state) => RunState(*state).into_py_any(py)?,
    };
    (context.plan.id, &*context.start.run_id, hex::encode(context.nonce.0), content).into_py_any(py)
}
