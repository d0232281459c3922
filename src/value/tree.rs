//! A value as a tree, for Rust code that makes or inspects one.

use super::{Blob, Collection, Reader, Token, ValueError, Writer};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    /// An integer outside `i64`: `magnitude` (big-endian), or `-1 - magnitude` when negative.
    BigInt {
        negative: bool,
        magnitude: Vec<u8>,
    },
    Float(f64),
    Str(Text),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Tuple(Vec<Value>),
    Set(Vec<Value>),
    FrozenSet(Vec<Value>),
    Dict(Vec<(Value, Value)>),
    Extension(Box<Extension>),
}

/// A Python string, which unlike a Rust one may hold surrogates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Text {
    Unicode(String),
    WithSurrogates(Vec<u8>),
}

/// Any other type, as plain data that the Python side knows how to rebuild.
#[derive(Clone, Debug, PartialEq)]
pub struct Extension {
    pub kind: String,
    pub class: Option<String>,
    pub payload: Value,
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(Text::Unicode(text.into()))
    }
}

impl Value {
    pub fn encode(&self) -> Blob {
        let mut writer = Writer::default();
        self.write(&mut writer);
        Blob::new(writer.into_bytes())
    }

    fn write(&self, writer: &mut Writer) {
        match self {
            Self::None => writer.write(Token::None),
            Self::Bool(value) => writer.write(Token::Bool(*value)),
            Self::Int(value) => writer.write(Token::Int(*value)),
            Self::BigInt { negative, magnitude } => writer.write(Token::BigInt { negative: *negative, magnitude }),
            Self::Float(value) => writer.write(Token::Float(*value)),
            Self::Str(Text::Unicode(text)) => writer.write(Token::Str(text)),
            Self::Str(Text::WithSurrogates(bytes)) => writer.write(Token::SurrogateStr(bytes)),
            Self::Bytes(bytes) => writer.write(Token::Bytes(bytes)),
            Self::List(items) => write_items(writer, Collection::List, items),
            Self::Tuple(items) => write_items(writer, Collection::Tuple, items),
            Self::Set(items) => write_items(writer, Collection::Set, items),
            Self::FrozenSet(items) => write_items(writer, Collection::FrozenSet, items),
            Self::Dict(entries) => {
                writer.write(Token::Dict(entries.len()));
                for (key, value) in entries {
                    key.write(writer);
                    value.write(writer);
                }
            }
            Self::Extension(extension) => {
                writer.write(Token::Extension { kind: &extension.kind, class: extension.class.as_deref() });
                extension.payload.write(writer);
            }
        }
    }
}

fn write_items(writer: &mut Writer, collection: Collection, items: &[Value]) {
    writer.write(Token::Items(collection, items.len()));
    let mut starts = Vec::new();
    for item in items {
        if collection.is_unordered() {
            starts.push(writer.position());
        }
        item.write(writer);
    }
    writer.sort_runs(&starts);
}

fn read(reader: &mut Reader<'_>, nesting: usize) -> Result<Value, ValueError> {
    Ok(match reader.read(nesting)? {
        Token::None => Value::None,
        Token::Bool(value) => Value::Bool(value),
        Token::Int(value) => Value::Int(value),
        Token::BigInt { negative, magnitude } => Value::BigInt { negative, magnitude: magnitude.into() },
        Token::Float(value) => Value::Float(value),
        Token::Str(text) => text.into(),
        Token::SurrogateStr(bytes) => Value::Str(Text::WithSurrogates(bytes.into())),
        Token::Bytes(bytes) => Value::Bytes(bytes.into()),
        Token::Items(collection, count) => return read_items(reader, collection, count, nesting + 1),
        Token::Dict(count) => return read_dict(reader, count, nesting + 1),
        Token::Extension { kind, class } => return read_extension(reader, kind, class, nesting + 1),
    })
}

// Nothing is reserved from a stored count: memory grows only with what was really read.
fn read_items(reader: &mut Reader<'_>, of: Collection, count: usize, nesting: usize) -> Result<Value, ValueError> {
    let mut items = Vec::new();
    for _ in 0..count {
        items.push(read(reader, nesting)?);
    }
    Ok(match of {
        Collection::List => Value::List(items),
        Collection::Tuple => Value::Tuple(items),
        Collection::Set => Value::Set(items),
        Collection::FrozenSet => Value::FrozenSet(items),
    })
}

fn read_dict(reader: &mut Reader<'_>, count: usize, nesting: usize) -> Result<Value, ValueError> {
    let mut entries = Vec::new();
    for _ in 0..count {
        entries.push((read(reader, nesting)?, read(reader, nesting)?));
    }
    Ok(Value::Dict(entries))
}

fn read_extension(
    reader: &mut Reader<'_>,
    kind: &str,
    class: Option<&str>,
    nesting: usize,
) -> Result<Value, ValueError> {
    let payload = read(reader, nesting)?;
    Ok(Value::Extension(Box::new(Extension { kind: kind.into(), class: class.map(Into::into), payload })))
}

impl Blob {
    pub fn none() -> Self {
        Value::None.encode()
    }

    pub fn text(text: &str) -> Self {
        Value::from(text).encode()
    }

    /// What Python reads as `Failed(item, ErrorInfo(error_type, message))`.
    pub fn failed(item: &Blob, error_type: &str, message: &str) -> Self {
        let mut writer = Writer::default();
        writer.write(Token::Extension { kind: "failed", class: None });
        writer.write(Token::Dict(2));
        writer.write(Token::Str("item"));
        writer.write_encoded(item.bytes());
        writer.write(Token::Str("error"));
        writer.write(Token::Extension { kind: "error", class: None });
        writer.write(Token::Dict(3));
        for text in ["type", error_type, "message", message, "traceback", ""] {
            writer.write(Token::Str(text));
        }
        Self::new(writer.into_bytes())
    }

    pub fn decode(&self) -> Result<Value, ValueError> {
        let mut reader = Reader::new(self.bytes());
        let value = read(&mut reader, 0)?;
        reader.finish()?;
        Ok(value)
    }

    /// Whether it holds an instance of a user's class, which changed code might no longer fit.
    pub fn has_classes(&self) -> bool {
        let mut reader = Reader::new(self.bytes());
        std::iter::from_fn(|| reader.read(0).ok()).any(|token| matches!(token, Token::Extension { class: Some(_), .. }))
    }
}
