//! Keys and their stored values, which Python decodes one by one.

use std::sync::Arc;

use pyo3::prelude::*;

use super::value::PyBlob;
use crate::journal::{Scope, Stored};

#[pyclass(frozen, name = "Scope", module = "perdure._core")]
pub struct PyScope(pub Arc<Scope>);

#[pymethods]
impl PyScope {
    #[new]
    fn empty() -> Self {
        Self(Arc::default())
    }

    fn get(&self, key: &str) -> Option<PyBlob> {
        self.0.get(key).map(|value| PyBlob(value.blob()))
    }

    fn keys(&self) -> Vec<String> {
        self.0.keys().iter().map(|key| key.to_string()).collect()
    }

    fn __contains__(&self, key: &str) -> bool {
        self.0.get(key).is_some()
    }

    fn is_list(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(Stored::is_list)
    }
}

/// Wraps values in a scope, so that none of them is assembled until Python reads it.
pub fn lazily<'a>(values: impl IntoIterator<Item = (&'a str, &'a Stored)>) -> PyScope {
    let mut scope = Scope::default();
    values.into_iter().for_each(|(key, value)| scope.put(key.into(), Some(value.clone())));
    PyScope(Arc::new(scope))
}
