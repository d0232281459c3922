//! Turns errors into Python's exceptions, and Python's plain data into structs.

use pyo3::{prelude::*, types::PyType};

use crate::error::Error;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let class = match error {
            Error::InvalidArgument(_) => "InvalidArgument",
            Error::InvalidWorkflow(_) => "InvalidWorkflow",
            Error::Store(_) | Error::Unavailable(_) | Error::Blocked(_) | Error::Exhausted(_) => "StoreError",
            Error::NoSuchRun(_) => "NoSuchRun",
            Error::RunConflict(_) => "RunConflict",
            Error::RunBusy(_) | Error::Limited { .. } => "RunBusy",
            Error::WorkflowChanged(_) => "WorkflowChanged",
            Error::ContextRevoked(_) => "ContextRevoked",
            Error::InvalidAnswer(_) => "InvalidAnswer",
            Error::AlreadyAnswered(_) => "AlreadyAnswered",
            Error::QuestionExpired(_) => "QuestionExpired",
            Error::NoSuchPending(_) => "NoSuchPending",
            Error::Model(..) => "ModelError",
            Error::ReplyCutOff(_) => "ReplyCutOff",
            Error::ReplyRefused(_) => "ReplyRefused",
            Error::QueryRefused(_) => "QueryRefused",
            Error::QueryFailed(_) => "QueryFailed",
            Error::Internal(_) => "PerdureError",
        };
        Python::attach(|py| {
            let class = py
                .import("perdure._base.errors")
                .and_then(|errors| Ok(errors.getattr(class)?.cast_into::<PyType>()?));
            class.map_or_else(
                |failed| failed,
                |class| match error {
                    Error::Model(message, status) => PyErr::from_type(class, (message, status)),
                    _ => PyErr::from_type(class, error.to_string()),
                },
            )
        })
    }
}

/// Reads one of our own structs from plain Python data.
pub fn parse<'de, T: serde::Deserialize<'de>>(data: &'de Bound<'_, PyAny>) -> PyResult<T> {
    pythonize::depythonize(data).map_err(|error| Error::InvalidArgument(error.to_string()).into())
}
