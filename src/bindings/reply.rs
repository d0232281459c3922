//! The replies that Python can give to a task.

use pyo3::prelude::*;

use super::{
    errors::parse,
    value::{Keyed, PyBlob, keyed},
};
use crate::{
    engine::{Ask, QuestionDraft, Reply, Timer},
    error::Result,
    journal::{Change, Form, Millis, Write, check_text},
};

/// Each write is `(key, value, appends)`. A write without a value deletes the key.
type Writes<'py> = Vec<(String, Option<PyRef<'py, PyBlob>>, bool)>;
/// A question's draft is `(name, prompt, data, schema, answer_type, form)`.
type DraftFields<'py> = (Option<String>, String, Keyed<'py>, String, Option<String>, FormFields<'py>);
/// A form is `(quorum, initial, form_schema, default, arguments_schema)`.
type FormFields<'py> =
    (Option<u32>, Option<PyRef<'py, PyBlob>>, Option<String>, Option<PyRef<'py, PyBlob>>, Option<String>);

/// The id of an open question, a timer's `(name, duration)`, or `(draft, timeout, (rejected question, reason))`.
#[derive(FromPyObject)]
#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
enum AskFields<'py> {
    Open(String),
    Timer(String, Millis),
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

fn to_draft((name, prompt, data, schema, answer_type, form): DraftFields<'_>) -> QuestionDraft {
    let (quorum, initial, form_schema, default, arguments_schema) = form;
    let (initial, default) = (initial.map(|it| it.0.clone()), default.map(|it| it.0.clone()));
    let form = Form { quorum, initial, schema: form_schema, default, arguments_schema };
    let form = (form != Form::default()).then(|| Box::new(form));
    QuestionDraft { name: name.map(Into::into), prompt, data: keyed(data), schema, answer_type, form }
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
    fn planned(
        memo: &PyBlob,
        picks: Vec<(usize, Option<PyRef<'_, PyBlob>>)>,
        writes: Writes<'_>,
        is_parallel: bool,
        pinned: Vec<String>,
    ) -> Self {
        let pinned = pinned.into_iter().map(Into::into).collect();
        let picks = picks.into_iter().map(|(child, argument)| (child, argument.map(|blob| blob.0.clone()))).collect();
        Self(Reply::Planned { memo: memo.0.clone(), picks, writes: to_writes(writes), is_parallel, pinned })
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
    fn items(items: &PyBlob, index_labels: Option<&PyBlob>) -> Self {
        Self(Reply::Items(items.0.clone(), index_labels.map(|labels| labels.0.clone())))
    }

    #[staticmethod]
    fn sleep(millis: Millis, is_time: bool) -> Self {
        Self(Reply::Sleep(if is_time { Timer::Until(millis) } else { Timer::For(millis) }))
    }

    #[staticmethod]
    fn spawn(run_id: &str, inputs: Keyed<'_>) -> Result<Self> {
        check_text("a child's run_id", run_id)
            .map(|()| Self(Reply::Spawn { run_id: run_id.into(), inputs: keyed(inputs) }))
    }

    #[staticmethod]
    fn ask(draft: DraftFields<'_>, writes: Writes<'_>) -> Self {
        Self(Reply::Ask { draft: to_draft(draft), writes: to_writes(writes) })
    }

    #[staticmethod]
    fn paused(asks: Vec<AskFields<'_>>) -> Self {
        let ask = |fields| match fields {
            AskFields::Open(id) => Ask::Open(id.into()),
            AskFields::Timer(name, duration) => Ask::Timer { name: name.into(), duration },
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
