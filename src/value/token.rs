//! The wire format: a value as a flat series of tokens, each one a few bytes of CBOR.

use std::convert::Infallible;

use minicbor::data::{Tag, Type};
use minicbor::{Decoder, Encoder};

/// The deepest nesting of tokens that is read. It bounds the stack whatever the bytes are, and leaves room for the
/// deepest value that may be written, each level of which can be an extension around a container.
pub const MAX_NESTING: usize = 1100;

// From IANA's registry of CBOR tags.
const POSITIVE_BIGNUM: u64 = 2;
const NEGATIVE_BIGNUM: u64 = 3;
const NAMED_OBJECT: u64 = 27;
const SET: u64 = 258;
const WTF8: u64 = 273;
const TAGGED_KINDS: [(&str, u64); 4] = [("fraction", 30), ("uuid", 37), ("date", 1004), ("complex", 43000)];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("the stored value is damaged: {0}")]
    Malformed(String),
    #[error("the stored value is nested more than {MAX_NESTING} levels deep")]
    TooDeep,
}

impl From<minicbor::decode::Error> for ValueError {
    fn from(error: minicbor::decode::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collection {
    List,
    Tuple,
    Set,
    FrozenSet,
}

impl Collection {
    pub fn is_unordered(self) -> bool {
        matches!(self, Self::Set | Self::FrozenSet)
    }
}

/// A scalar, or the header of a value whose parts follow it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    None,
    Bool(bool),
    Int(i64),
    /// The number is `magnitude` (big-endian), or `-1 - magnitude` when negative.
    BigInt {
        negative: bool,
        magnitude: &'a [u8],
    },
    Float(f64),
    Str(&'a str),
    /// UTF-8 in which surrogates are encoded like any other code point.
    SurrogateStr(&'a [u8]),
    Bytes(&'a [u8]),
    /// A collection's header, which is followed by this many items.
    Items(Collection, usize),
    /// A dict's header, which is followed by this many keys, each with its value.
    Dict(usize),
    /// The header of any other type, which is followed by one payload. `class` is set for an instance of a user's
    /// class.
    Extension {
        kind: &'a str,
        class: Option<&'a str>,
    },
}

pub struct Reader<'a>(Decoder<'a>);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Decoder::new(bytes))
    }

    /// The next token, which stands inside `nesting` others.
    pub fn read(&mut self, nesting: usize) -> Result<Token<'a>, ValueError> {
        if nesting > MAX_NESTING {
            return Err(ValueError::TooDeep);
        }
        Ok(match self.0.datatype()? {
            Type::Null => self.0.null().map(|()| Token::None)?,
            Type::Bool => Token::Bool(self.0.bool()?),
            Type::U8 | Type::U16 | Type::U32 | Type::U64 | Type::I8 | Type::I16 | Type::I32 | Type::I64 => {
                Token::Int(self.0.i64()?)
            }
            Type::F64 => Token::Float(self.0.f64()?),
            Type::String => Token::Str(self.0.str()?),
            Type::Bytes => Token::Bytes(self.0.bytes()?),
            Type::Array => self.items(Collection::List)?,
            Type::Map => {
                let count = self.0.map()?;
                Token::Dict(self.plausible(count)?)
            }
            Type::Tag => self.tagged()?,
            other => return Err(ValueError::Malformed(format!("unexpected {other}"))),
        })
    }

    /// Fails if anything is left to read.
    pub fn finish(&self) -> Result<(), ValueError> {
        match self.remaining() {
            0 => Ok(()),
            left => Err(ValueError::Malformed(format!("{left} bytes follow its end"))),
        }
    }

    fn remaining(&self) -> usize {
        self.0.input().len().saturating_sub(self.0.position())
    }

    fn plausible(&self, count: Option<u64>) -> Result<usize, ValueError> {
        count
            .and_then(|count| usize::try_from(count).ok())
            .filter(|&count| count <= self.remaining())
            .ok_or_else(|| ValueError::Malformed("a container is longer than its bytes".into()))
    }

    fn items(&mut self, collection: Collection) -> Result<Token<'a>, ValueError> {
        let count = self.0.array()?;
        Ok(Token::Items(collection, self.plausible(count)?))
    }

    fn tagged(&mut self) -> Result<Token<'a>, ValueError> {
        match self.0.tag()?.as_u64() {
            tag @ (POSITIVE_BIGNUM | NEGATIVE_BIGNUM) => {
                Ok(Token::BigInt { negative: tag == NEGATIVE_BIGNUM, magnitude: self.0.bytes()? })
            }
            WTF8 => Ok(Token::SurrogateStr(self.0.bytes()?)),
            SET => self.items(Collection::Set),
            NAMED_OBJECT => match (self.0.array()?, self.0.str()?) {
                (Some(2), "tuple") => self.items(Collection::Tuple),
                (Some(2), "frozenset") => self.items(Collection::FrozenSet),
                (Some(2), kind) => Ok(Token::Extension { kind, class: None }),
                (Some(3), kind) => Ok(Token::Extension { kind, class: Some(self.0.str()?) }),
                (_, kind) => Err(ValueError::Malformed(format!("a {kind:.40} has the wrong number of parts"))),
            },
            tag => match TAGGED_KINDS.iter().find(|(_, known)| *known == tag) {
                Some((kind, _)) => Ok(Token::Extension { kind, class: None }),
                None => Err(ValueError::Malformed(format!("unknown tag {tag}"))),
            },
        }
    }
}

#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn write(&mut self, token: Token<'_>) {
        encode(&mut Encoder::new(&mut self.0), token).expect("writing to memory cannot fail");
    }

    /// Appends a value that is already encoded.
    pub fn write_encoded(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Appends a copy of what was written at `range`.
    pub fn repeat(&mut self, range: std::ops::Range<usize>) {
        self.0.extend_from_within(range);
    }

    /// Sorts the last runs of bytes written, which begin at `starts`.
    pub fn sort_runs(&mut self, starts: &[usize]) {
        let [first, _, ..] = *starts else { return };
        let tail = self.0.split_off(first);
        let ends = starts[1..].iter().map(|end| end - first).chain([tail.len()]);
        let mut runs: Vec<_> = starts.iter().zip(ends).map(|(start, end)| &tail[start - first..end]).collect();
        runs.sort_unstable();
        runs.into_iter().for_each(|run| self.0.extend_from_slice(run));
    }

    pub fn position(&self) -> usize {
        self.0.len()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

fn encode(out: &mut Encoder<&mut Vec<u8>>, token: Token<'_>) -> Result<(), minicbor::encode::Error<Infallible>> {
    let named = Tag::new(NAMED_OBJECT);
    match token {
        Token::None => out.null(),
        Token::Bool(value) => out.bool(value),
        Token::Int(value) => out.i64(value),
        Token::BigInt { negative, magnitude } => {
            out.tag(Tag::new(if negative { NEGATIVE_BIGNUM } else { POSITIVE_BIGNUM }))?.bytes(magnitude)
        }
        Token::Float(value) => out.f64(value),
        Token::Str(text) => out.str(text),
        Token::SurrogateStr(bytes) => out.tag(Tag::new(WTF8))?.bytes(bytes),
        Token::Bytes(bytes) => out.bytes(bytes),
        Token::Items(collection, count) => match collection {
            Collection::List => out,
            Collection::Set => out.tag(Tag::new(SET))?,
            Collection::Tuple => out.tag(named)?.array(2)?.str("tuple")?,
            Collection::FrozenSet => out.tag(named)?.array(2)?.str("frozenset")?,
        }
        .array(count as u64),
        Token::Dict(count) => out.map(count as u64),
        Token::Extension { kind, class: Some(class) } => out.tag(named)?.array(3)?.str(kind)?.str(class),
        Token::Extension { kind, class: None } => match TAGGED_KINDS.iter().find(|(known, _)| *known == kind) {
            Some(&(_, tag)) => out.tag(Tag::new(tag)),
            None => out.tag(named)?.array(2)?.str(kind),
        },
    }?
    .ok()
}
