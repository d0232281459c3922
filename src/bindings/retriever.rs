//! The retriever's operations. Each starts in a [`Job`].

use std::sync::Arc;

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBytes, PyTuple},
};
use tokio::sync::Mutex;

use super::{errors::parse, job::Job, store_client::PyStoreClient};
use crate::{
    database::Address,
    retriever::{Conclusion, Datum, Inquiry, Question, Retriever, Rows},
};

#[pyclass(frozen, name = "Retriever", module = "perdure._core")]
pub struct PyRetriever(Arc<Retriever>);

#[pyclass(frozen, name = "Inquiry", module = "perdure._core")]
pub struct PyInquiry(Arc<Mutex<Inquiry>>);

fn native(datum: &Datum, read_text_encoded: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    let py = read_text_encoded.py();
    match datum {
        Datum::Null => Ok(py.None()),
        Datum::Bool(value) => value.into_py_any(py),
        Datum::Int(value) => value.into_py_any(py),
        Datum::Float(value) => value.into_py_any(py),
        Datum::Text(text) => text.into_py_any(py),
        Datum::Bytes(bytes) => PyBytes::new(py, bytes).into_py_any(py),
        Datum::TextEncoded(kind, text) => read_text_encoded.call1((kind, text)).map(Bound::unbind),
        Datum::Array(items) => {
            items.iter().map(|item| native(item, read_text_encoded)).collect::<PyResult<Vec<_>>>()?.into_py_any(py)
        }
    }
}

/// Converts a query's result to `(columns, rows, truncated)`.
fn to_python(py: Python<'_>, rows: Rows) -> PyResult<Py<PyAny>> {
    let read_text_encoded = py.import("perdure._retriever.text_encoded")?.getattr("read")?;
    let row = |row: &Vec<Datum>| {
        PyTuple::new(py, row.iter().map(|datum| native(datum, &read_text_encoded)).collect::<PyResult<Vec<_>>>()?)
    };
    (rows.columns, rows.rows.iter().map(row).collect::<PyResult<Vec<_>>>()?, rows.truncated).into_py_any(py)
}

#[pymethods]
impl PyRetriever {
    /// `database` is a URL, or the client of a SQL store.
    #[new]
    fn new(database: &Bound<'_, PyAny>, settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        let address = match database.cast::<PyStoreClient>() {
            Ok(client) => client.get().sql_store()?.address().clone(),
            Err(_) => Address::parse(&database.extract::<String>()?)?,
        };
        Ok(Self(Arc::new(Retriever::new(address, parse(settings)?)?)))
    }

    fn address(&self) -> String {
        self.0.address().to_string()
    }

    fn tables(&self, job: &Job) {
        let retriever = self.0.clone();
        job.run(job.abandonable(async move { retriever.tables().await }));
    }

    fn describe(&self, job: &Job, question: &Bound<'_, PyAny>, params: &Bound<'_, PyAny>) -> PyResult<()> {
        let (retriever, question, params) = (self.0.clone(), parse::<Option<Question>>(question)?, parse(params)?);
        job.run(job.abandonable(async move { retriever.describe(question.as_ref(), &params).await }));
        Ok(())
    }

    fn query(&self, job: &Job, sql: String, params: &Bound<'_, PyAny>) -> PyResult<()> {
        let (retriever, params) = (self.0.clone(), parse(params)?);
        job.start(job.abandonable(async move { retriever.query(&sql, &params).await }), to_python);
        Ok(())
    }

    fn inquire(&self, job: &Job, question: &Bound<'_, PyAny>, params: &Bound<'_, PyAny>) -> PyResult<()> {
        let begin = Inquiry::begin(self.0.clone(), parse(question)?, parse(params)?);
        job.run(job.abandonable(async move {
            let inquiry = begin.await?;
            Ok((inquiry.messages(), PyInquiry(Arc::new(Mutex::new(inquiry)))))
        }));
        Ok(())
    }

    /// Forgets the catalogue, and with `close` the connections too.
    fn reset(&self, job: &Job, close: bool) {
        let retriever = self.0.clone();
        job.run(async move {
            if close {
                retriever.close().await
            } else {
                retriever.refresh().await
            }
            Ok(())
        });
    }
}

#[pymethods]
impl PyInquiry {
    /// Tries the query in a model's reply. The job's result is `(outcome, detail, failures so far)`.
    fn attempt(&self, job: &Job, reply: Option<String>) {
        let inquiry = self.0.clone();
        let work = async move {
            let mut inquiry = inquiry.lock().await;
            let conclusion = inquiry.attempt(reply.as_deref()).await?;
            Ok((conclusion.ok_or_else(|| inquiry.messages()), inquiry.failures.clone()))
        };
        job.start(job.abandonable(work), |py, (outcome, failures)| {
            let (what, detail) = match outcome {
                Ok(Conclusion::Answered(sql, rows)) => ("answered", (sql, to_python(py, rows)?).into_py_any(py)?),
                Err(messages) => ("again", messages.into_py_any(py)?),
                Ok(Conclusion::NoQuery) => ("cannot_answer", "it wrote no query".into_py_any(py)?),
                Ok(Conclusion::Exhausted) => ("spent", py.None()),
                Ok(Conclusion::CannotAnswer(reason)) => ("cannot_answer", reason.into_py_any(py)?),
            };
            (what, detail, failures).into_py_any(py)
        });
    }
}
