//! Shared text, and the indices that a step's id ends with.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use minicbor::{Decoder, Encoder, decode, encode};

/// Shared text: a key, a step's id, a question's id.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Name(Arc<str>);

impl Name {
    /// Returns this name followed by its indices, as in `review/ok[2][0]`.
    pub fn indexed(&self, indices: &[u32]) -> Name {
        use fmt::Write;
        if indices.is_empty() {
            return self.clone();
        }
        let mut text = self.to_string();
        indices.iter().for_each(|index| write!(text, "[{index}]").expect("writing to memory cannot fail"));
        text.into()
    }

    pub fn without_last_index(&self) -> Name {
        self.rsplit_once('[').map_or(&**self, |(rest, _)| rest).into()
    }

    /// The inverse of [`Name::indexed`].
    pub fn split_indices(&self) -> (&str, Vec<u32>) {
        let mut parts = self.split('[');
        let name = parts.next().unwrap_or_default();
        (name, parts.filter_map(|part| part.trim_end_matches(']').parse().ok()).collect())
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, formatter)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.0, formatter)
    }
}

impl<C> minicbor::Encode<C> for Name {
    fn encode<W: encode::Write>(&self, encoder: &mut Encoder<W>, _: &mut C) -> Result<(), encode::Error<W::Error>> {
        encoder.str(self)?.ok()
    }
}

impl<'b, C> minicbor::Decode<'b, C> for Name {
    fn decode(decoder: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        Ok(decoder.str()?.into())
    }
}
