//! Reads a stored value into new Python objects.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple};

use super::blob::{PyBlob, damaged};
use crate::value::{Blob, Collection, Reader, Token};

type Object<'py> = Bound<'py, PyAny>;
type Restorer<'a, 'py> = &'a mut dyn FnMut() -> PyResult<Object<'py>>;

/// Decodes a stored value. `restore(kind, class name or None, payload, hashed)` makes each object that is not plain,
/// innermost first. `hashed` says that the object is going into a set or a dict's key.
#[pyfunction]
pub fn decode_value<'py>(blob: &PyBlob, restore: Object<'py>) -> PyResult<Object<'py>> {
    decode_with(restore.py(), &blob.0, &mut || Ok(restore.clone()))
}

/// Decodes a stored value. `restorer` supplies the `restore` function, and is called only for an object that is not
/// plain.
pub fn decode_with<'py>(py: Python<'py>, blob: &Blob, restorer: Restorer<'_, 'py>) -> PyResult<Object<'py>> {
    let mut decoder = Decoder { py, reader: Reader::new(blob.bytes()), restorer };
    let value = decoder.value(0, false)?;
    decoder.reader.finish().map_err(damaged)?;
    Ok(value)
}

struct Decoder<'a, 'py> {
    py: Python<'py>,
    reader: Reader<'a>,
    restorer: Restorer<'a, 'py>,
}

impl<'py> Decoder<'_, 'py> {
    fn value(&mut self, nesting: usize, hashed: bool) -> PyResult<Object<'py>> {
        let py = self.py;
        Ok(match self.reader.read(nesting).map_err(damaged)? {
            Token::None => py.None().into_bound(py),
            Token::Bool(value) => PyBool::new(py, value).to_owned().into_any(),
            Token::Int(value) => PyInt::new(py, value).into_any(),
            Token::BigInt { negative, magnitude } => return big_int(py, negative, magnitude),
            Token::Float(value) => PyFloat::new(py, value).into_any(),
            Token::Str(text) => PyString::new(py, text).into_any(),
            Token::SurrogateStr(bytes) => {
                return PyBytes::new(py, bytes).call_method1("decode", ("utf-8", "surrogatepass"));
            }
            Token::Bytes(bytes) => PyBytes::new(py, bytes).into_any(),
            Token::Items(collection, count) => return self.items(collection, count, nesting + 1, hashed),
            Token::Dict(count) => return self.dict(count, nesting + 1),
            Token::Extension { kind, class } => {
                let payload = self.value(nesting + 1, false)?;
                return (self.restorer)()?.call1((kind, class, payload, hashed));
            }
        })
    }

    fn items(&mut self, collection: Collection, count: usize, nesting: usize, hashed: bool) -> PyResult<Object<'py>> {
        let mut items = Vec::new();
        for _ in 0..count {
            items.push(self.value(nesting, hashed || collection.is_unordered())?);
        }
        collect(self.py, collection, items)
    }

    fn dict(&mut self, count: usize, nesting: usize) -> PyResult<Object<'py>> {
        let dict = PyDict::new(self.py);
        for _ in 0..count {
            dict.set_item(self.value(nesting, true)?, self.value(nesting, false)?)?;
        }
        Ok(dict.into_any())
    }
}

fn collect<'py>(py: Python<'py>, collection: Collection, items: Vec<Object<'py>>) -> PyResult<Object<'py>> {
    Ok(match collection {
        Collection::List => PyList::new(py, items)?.into_any(),
        Collection::Tuple => PyTuple::new(py, items)?.into_any(),
        Collection::Set => PySet::new(py, items)?.into_any(),
        Collection::FrozenSet => PyFrozenSet::new(py, items)?.into_any(),
    })
}

fn big_int<'py>(py: Python<'py>, negative: bool, magnitude: &[u8]) -> PyResult<Object<'py>> {
    let number = py.get_type::<PyInt>().call_method1("from_bytes", (PyBytes::new(py, magnitude), "big"))?;
    if negative { number.bitnot() } else { Ok(number) }
}
