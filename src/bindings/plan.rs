//! A workflow's plan as a Python object.

use std::sync::Arc;

use pyo3::prelude::*;

use super::errors::parse;
use crate::engine::Plan;

#[pyclass(frozen, name = "Plan", module = "perdure._core")]
pub struct PyPlan(pub Arc<Plan>);

#[pymethods]
impl PyPlan {
    #[new]
    fn new(id: u64, specs: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(Plan::new(id, parse(specs)?)?)))
    }

    /// Gives the `child` step at `node` its workflow, which the caller must keep alive.
    fn link(&self, node: usize, child: &Self) {
        self.0.link(node, &child.0);
    }

    fn outline<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize::pythonize(py, &self.0.outline())?)
    }
}
