//! Writes a Python object. Types are matched exactly, so that a subclass is never stored as its base.

use std::ops::Range;

use indexmap::IndexMap;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple};

use super::blob::PyBlob;
use crate::value::{Blob, Collection, Token, Writer};

pyo3::create_exception!(
    perdure._core,
    EncodingStopped,
    PyException,
    "Its args are the cause ('size', 'depth' or an exception) and the trail of (object, child position) to it."
);

/// The least size of a container whose encoding is remembered. Smaller ones are cheaper to encode again.
const WORTH_REMEMBERING: usize = 128;

type Object<'py> = Bound<'py, PyAny>;

/// Encodes a value for storage. `flatten` turns an object that is not plain into `(kind, class name or None, payload)`.
#[pyfunction]
pub fn encode_value<'py>(
    value: Object<'py>,
    flatten: Object<'py>,
    max_bytes: usize,
    max_depth: usize,
) -> PyResult<PyBlob> {
    let py = value.py();
    let mut encoder = Encoder::new(Some(flatten), max_bytes);
    let cause = match encoder.value(&value, max_depth) {
        Ok(()) => return Ok(PyBlob(encoder.into_blob())),
        Err(Stop::Size) => PyString::new(py, "size").into_any(),
        Err(Stop::Depth) => PyString::new(py, "depth").into_any(),
        Err(Stop::NotPlain) => unreachable!("this encoder can flatten"),
        Err(Stop::Raised(error)) if error.is_instance_of::<PyException>(py) => {
            error.into_value(py).into_bound(py).into_any()
        }
        Err(Stop::Raised(interrupt)) => return Err(*interrupt),
    };
    let trail = PyList::new(py, encoder.trail.into_iter().rev())?;
    Err(EncodingStopped::new_err((cause.unbind(), trail.unbind())))
}

/// Encodes plain data, or returns `None` if the value is not plain or exceeds a limit. None of the user's code runs.
pub fn encode_plain(value: &Object<'_>, max_bytes: usize, max_depth: usize) -> PyResult<Option<Blob>> {
    let mut encoder = Encoder::new(None, max_bytes);
    match encoder.value(value, max_depth) {
        Ok(()) => Ok(Some(encoder.into_blob())),
        Err(Stop::Raised(interrupt)) if !interrupt.is_instance_of::<PyException>(value.py()) => Err(*interrupt),
        Err(_) => Ok(None),
    }
}

enum Stop {
    NotPlain,
    Size,
    Depth,
    // The error is boxed to keep the frames of the recursion small.
    Raised(Box<PyErr>),
}

impl From<PyErr> for Stop {
    fn from(error: PyErr) -> Self {
        Self::Raised(Box::new(error))
    }
}

/// A container that was already written. Copying its bytes lets a value that shares its parts exponentially often
/// reach the size limit at once.
struct Written<'py> {
    /// The object is kept alive so that no other object takes its address.
    _object: Object<'py>,
    range: Range<usize>,
    levels_left: usize,
}

struct Encoder<'py> {
    writer: Writer,
    flatten: Option<Object<'py>>,
    max_bytes: usize,
    written: IndexMap<usize, Written<'py>>,
    /// The path to the object at which encoding stopped, innermost first. A dict's children are its keys and values in
    /// turn.
    trail: Vec<(Object<'py>, usize)>,
}

impl<'py> Encoder<'py> {
    fn new(flatten: Option<Object<'py>>, max_bytes: usize) -> Self {
        Self { writer: Writer::default(), flatten, max_bytes, written: IndexMap::new(), trail: Vec::new() }
    }

    fn into_blob(self) -> Blob {
        Blob::new(self.writer.into_bytes().into_boxed_slice())
    }

    fn value(&mut self, value: &Object<'py>, levels_left: usize) -> Result<(), Stop> {
        if !self.scalar(value)? {
            self.compound(value, levels_left)?;
        }
        self.make_room(0)
    }

    fn make_room(&self, bytes: usize) -> Result<(), Stop> {
        if self.writer.position().saturating_add(bytes) > self.max_bytes { Err(Stop::Size) } else { Ok(()) }
    }

    /// Writes a plain scalar, or returns false if `value` is not one.
    fn scalar(&mut self, value: &Object<'py>) -> Result<bool, Stop> {
        if let Ok(text) = value.cast_exact::<PyString>() {
            self.make_room(text.len()?)?;
            match text.to_str() {
                Ok(text) => self.writer.write(Token::Str(text)),
                Err(_) => self.surrogate_str(text)?,
            }
        } else if value.is_exact_instance_of::<PyInt>() {
            match value.extract() {
                Ok(number) => self.writer.write(Token::Int(number)),
                Err(_) => self.big_int(value)?,
            }
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            self.writer.write(Token::Float(number.value()));
        } else if value.is_none() {
            self.writer.write(Token::None);
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.writer.write(Token::Bool(flag.is_true()));
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.make_room(bytes.as_bytes().len())?;
            self.writer.write(Token::Bytes(bytes.as_bytes()));
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn surrogate_str(&mut self, text: &Bound<'py, PyString>) -> PyResult<()> {
        let bytes = text.call_method1("encode", ("utf-8", "surrogatepass"))?;
        self.writer.write(Token::SurrogateStr(bytes.extract()?));
        Ok(())
    }

    fn big_int(&mut self, number: &Object<'py>) -> PyResult<()> {
        let negative = number.lt(0)?;
        let magnitude = if negative { number.bitnot()? } else { number.clone() };
        let bits: usize = magnitude.call_method0("bit_length")?.extract()?;
        let bytes = magnitude.call_method1("to_bytes", (bits.div_ceil(8), "big"))?;
        self.writer.write(Token::BigInt { negative, magnitude: bytes.extract()? });
        Ok(())
    }

    fn compound(&mut self, value: &Object<'py>, levels_left: usize) -> Result<(), Stop> {
        let address = value.as_ptr() as usize;
        if let Some(earlier) = self.written.get(&address).filter(|earlier| earlier.levels_left <= levels_left) {
            self.make_room(earlier.range.len())?;
            self.writer.repeat(earlier.range.clone());
            return Ok(());
        }
        let start = self.writer.position();
        let below = levels_left.checked_sub(1).ok_or(Stop::Depth)?;
        if !self.container(value, below)? {
            self.extension(value, below)?;
        }
        let range = start..self.writer.position();
        if range.len() >= WORTH_REMEMBERING {
            // An entry keeps its first range, so that ranges stay in the order in which `container` forgets them.
            let entry = self.written.entry(address).or_insert(Written { _object: value.clone(), range, levels_left });
            entry.levels_left = levels_left;
        }
        Ok(())
    }

    /// Writes a plain container, or returns false if `value` is not one.
    fn container(&mut self, value: &Object<'py>, below: usize) -> Result<bool, Stop> {
        let Some((header, children)) = snapshot(value) else { return Ok(false) };
        self.make_room(children.len())?;
        self.writer.write(header);
        let unordered = matches!(header, Token::Items(collection, _) if collection.is_unordered());
        let remembered = self.written.len();
        let mut starts = Vec::new();
        for (position, child) in children.iter().enumerate() {
            if unordered {
                starts.push(self.writer.position());
            }
            self.value(child, below).inspect_err(|_| self.trail.push((value.clone(), position)))?;
        }
        if unordered {
            // The members are sorted, because a set's own order differs between processes. Sorting moves their bytes,
            // so the ranges remembered for them are forgotten.
            self.writer.sort_runs(&starts);
            self.written.truncate(remembered);
        }
        Ok(true)
    }

    fn extension(&mut self, value: &Object<'py>, below: usize) -> Result<(), Stop> {
        let payload = self.extension_header(value)?;
        // An object and the container of its fields count as one level.
        match self.container(&payload, below) {
            Ok(false) => self.value(&payload, below),
            written => written.map(drop),
        }
        .inspect_err(|_| self.trail.push((value.clone(), 0)))
    }

    fn extension_header(&mut self, value: &Object<'py>) -> Result<Object<'py>, Stop> {
        let (kind, class, payload): (String, Option<String>, Object<'py>) =
            self.flatten.as_ref().ok_or(Stop::NotPlain)?.call1((value,))?.extract()?;
        self.writer.write(Token::Extension { kind: &kind, class: class.as_deref() });
        Ok(payload)
    }
}

/// Returns a plain container's header and a copy of its children. They are copied because `flatten` runs Python code,
/// during which another thread may change the container.
fn snapshot<'py>(value: &Object<'py>) -> Option<(Token<'static>, Vec<Object<'py>>)> {
    let (collection, items): (_, Vec<_>) = if let Ok(dict) = value.cast_exact::<PyDict>() {
        let children: Vec<_> = dict.iter().flat_map(|(key, value)| [key, value]).collect();
        return Some((Token::Dict(children.len() / 2), children));
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        (Collection::List, list.iter().collect())
    } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
        (Collection::Tuple, tuple.iter().collect())
    } else if let Ok(set) = value.cast_exact::<PySet>() {
        (Collection::Set, set.iter().collect())
    } else {
        (Collection::FrozenSet, value.cast_exact::<PyFrozenSet>().ok()?.iter().collect())
    };
    Some((Token::Items(collection, items.len()), items))
}
