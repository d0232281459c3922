//! Python objects to and from stored values. Plain types are converted here, and the rest by `perdure._values`.

mod blob;
mod decode;
mod encode;

use pyo3::prelude::*;

pub use self::{
    blob::{Keyed, PyBlob, keyed},
    decode::decode_with,
    encode::encode_plain,
};
pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyBlob>()?;
    module.add("EncodingStopped", module.py().get_type::<encode::EncodingStopped>())?;
    module.add_function(wrap_pyfunction!(encode::encode_value, module)?)?;
    module.add_function(wrap_pyfunction!(decode::decode_value, module)?)
}
