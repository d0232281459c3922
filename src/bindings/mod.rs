//! The `perdure._core` extension module.

mod value;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    value::register(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
