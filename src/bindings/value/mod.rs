//! Python objects to and from stored values. Plain types are converted here, and the rest by `perdure._values`.

mod decode;
mod encode;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

pub use self::{decode::decode_with, encode::encode_plain};
use crate::value::{Blob, ValueError};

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

fn damaged(error: ValueError) -> PyErr {
    PyValueError::new_err(error.to_string())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyBlob>()?;
    module.add("EncodingStopped", module.py().get_type::<encode::EncodingStopped>())?;
    module.add_function(wrap_pyfunction!(encode::encode_value, module)?)?;
    module.add_function(wrap_pyfunction!(decode::decode_value, module)?)
}
