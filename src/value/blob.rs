//! One value in its stored form, and lists of them, which are joined and split without decoding.

use bytes::Bytes;
use minicbor::{Decoder, Encoder, data::Type};

/// One encoded value: a single CBOR item. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blob(Bytes);

/// A list without its header: `count` encoded items, back to back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListParts {
    pub count: u64,
    pub body: Bytes,
}

/// The most bytes that a list's header has.
pub(super) const LIST_HEADER_BYTES: usize = 9;

/// Returns the count and the position of the first item, if a value of `size` bytes that begins so is a plain list.
pub(super) fn list_header(beginning: &[u8], size: usize) -> Option<(u64, usize)> {
    let mut decoder = Decoder::new(beginning);
    if decoder.datatype().ok()? != Type::Array {
        return None;
    }
    let count = decoder.array().ok()??;
    (count <= (size - decoder.position()) as u64).then_some((count, decoder.position()))
}

impl Blob {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        Self(bytes.into())
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The list of `count` items whose encodings are `bodies`, joined.
    pub fn list<'a>(count: u64, bodies: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut encoder = Encoder::new(Vec::new());
        encoder.array(count).expect("writing to memory cannot fail");
        let mut bytes = encoder.into_writer();
        bodies.into_iter().for_each(|body| bytes.extend_from_slice(body));
        Self::new(bytes)
    }

    pub fn list_of(items: &[Blob]) -> Self {
        Self::list(items.len() as u64, items.iter().map(|item| &item.0[..]))
    }

    /// Splits a plain list into its count and body, or returns `None` for any other value.
    pub fn list_parts(&self) -> Option<ListParts> {
        list_header(&self.0, self.0.len()).map(|(count, body)| ListParts { count, body: self.0.slice(body..) })
    }

    /// The items of a plain list, sharing its bytes.
    pub fn items(&self) -> Option<Vec<Blob>> {
        let ListParts { count, body } = self.list_parts()?;
        let mut decoder = Decoder::new(&body);
        (0..count)
            .map(|_| {
                let start = decoder.position();
                decoder.skip().ok()?;
                Some(Self(body.slice(start..decoder.position())))
            })
            .collect()
    }
}

impl<C> minicbor::Encode<C> for Blob {
    fn encode<W: minicbor::encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        encoder.bytes(&self.0)?.ok()
    }
}

impl<'b, C> minicbor::Decode<'b, C> for Blob {
    fn decode(decoder: &mut Decoder<'b>, _: &mut C) -> Result<Self, minicbor::decode::Error> {
        Ok(Self(Bytes::copy_from_slice(decoder.bytes()?)))
    }
}
