//! What happens in a run, on its way to Python's listeners.

use std::collections::HashMap;

use pyo3::{IntoPyObjectExt, prelude::*};

use super::snapshot::{Snapshot, describe};
use crate::{
    engine::Progress,
    journal::{Event, State},
    runner::{News, Tenure},
};

pub enum Kept {
    Began,
    Happened(Vec<Event>),
    Progress(Progress),
    Ended(Box<State>),
}

impl From<News<'_>> for Kept {
    fn from(news: News) -> Self {
        match news {
            News::Began => Kept::Began,
            News::Happened(events) => Kept::Happened(events.into()),
            News::Progress(progress) => Kept::Progress(progress),
            News::Ended(state) => Kept::Ended(Box::new(state.clone())),
        }
    }
}

/// `(plan, run_id, nonce, content)`. The content is nothing, the history's new lines, progress by path, or the run.
pub fn present(py: Python<'_>, tenure: &Tenure, news: Kept) -> PyResult<Py<PyAny>> {
    let line = |event: &Event| {
        let node = tenure.plan.find(event.step.split_indices().0).map(|node| &tenure.plan.nodes[node]);
        describe(py, event, node.map(|node| (&node.name, node.spec.behaviour.kind())))
    };
    let content = match news {
        Kept::Began => py.None(),
        Kept::Happened(events) => events.iter().map(line).collect::<PyResult<Vec<_>>>()?.into_py_any(py)?,
        Kept::Progress(progress) => {
            progress.iter().map(|(path, counts)| (&**path, counts)).collect::<HashMap<_, _>>().into_py_any(py)?
        }
        Kept::Ended(state) => Snapshot(*state).into_py_any(py)?,
    };
    (tenure.plan.id, &*tenure.start.run_id, hex::encode(tenure.nonce.0), content).into_py_any(py)
}
