//! An encoded value as a Python object.

use pyo3::{exceptions::PyValueError, prelude::*, types::PyBytes};

use crate::{
    journal::Name,
    value::{Blob, Reader, Token, ValueError},
};

#[pyclass(frozen, eq, hash, name = "Blob", module = "perdure._core")]
#[derive(PartialEq, Eq, Hash)]
pub struct PyBlob(pub Blob);

#[pymethods]
impl PyBlob {
    #[new]
    fn new(data: &[u8]) -> Self {
        Self(Blob::new(data.to_vec()))
    }

    #[staticmethod]
    fn list_of(items: Vec<PyRef<'_, Self>>) -> Self {
        Self(Blob::list(items.len() as u64, items.iter().map(|item| &item.0.bytes()[..])))
    }

    fn is_list(&self) -> bool {
        self.0.list_parts().is_some()
    }

    /// Returns the stored name of the value's kind, such as `pandas.DataFrame`, or `None` for plain data.
    fn kind(&self) -> Option<&str> {
        match Reader::new(self.0.bytes()).read(0) {
            Ok(Token::Extension { kind, .. }) => Some(kind),
            _ => None,
        }
    }

    /// Whether it stands in for a value that was left in the store.
    fn is_placeholder(&self) -> bool {
        self.0.placeholder().is_some()
    }

    fn __len__(&self) -> usize {
        self.0.bytes().len()
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.0.bytes())
    }

    fn bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        self.__bytes__(py)
    }

    fn canonical<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.0.canonical().map_err(damaged)?))
    }
}

pub fn damaged(error: ValueError) -> PyErr {
    PyValueError::new_err(error.to_string())
}

pub type Keyed<'py> = Vec<(String, PyRef<'py, PyBlob>)>;

pub fn keyed(values: Keyed<'_>) -> Vec<(Name, Blob)> {
    values.into_iter().map(|(key, value)| (key.into(), value.0.clone())).collect()
}
