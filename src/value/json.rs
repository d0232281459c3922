//! The JSON view of a value, for checking answers against a schema.

use serde_json::{Map, Number, Value as Json};

use super::{Blob, Collection, Reader, Token};

/// The limit on nesting, which is needed because the JSON is walked recursively by code that has no limit of its own.
const MAX_JSON_NESTING: usize = 128;

impl Blob {
    /// Returns the value as JSON, or `None` unless JSON holds it exactly: lists, dicts with text keys, finite floats
    /// and integers of 64 bits.
    pub fn to_json(&self) -> Option<Json> {
        let mut reader = Reader::new(self.bytes());
        let json = read(&mut reader, 0)?;
        reader.finish().ok().map(|()| json)
    }
}

fn read(reader: &mut Reader<'_>, nesting: usize) -> Option<Json> {
    if nesting > MAX_JSON_NESTING {
        return None;
    }
    Some(match reader.read(nesting).ok()? {
        Token::None => Json::Null,
        Token::Bool(value) => value.into(),
        Token::Int(value) => value.into(),
        Token::BigInt { negative: false, magnitude } => u64::from_be_bytes(magnitude.try_into().ok()?).into(),
        Token::Float(value) => Number::from_f64(value)?.into(),
        Token::Str(text) => text.into(),
        Token::Items(Collection::List, count) => {
            (0..count).map(|_| read(reader, nesting + 1)).collect::<Option<_>>()?
        }
        Token::Dict(count) => {
            let mut object = Map::new();
            for _ in 0..count {
                let Token::Str(key) = reader.read(nesting).ok()? else { return None };
                object.insert(key.into(), read(reader, nesting + 1)?);
            }
            object.into()
        }
        _ => return None,
    })
}
