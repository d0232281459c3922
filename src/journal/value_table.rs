//! Writes a value once in a snapshot, however many places of the state share it.

use std::{collections::HashMap, sync::Arc};

use minicbor::{Decode, Decoder, Encode, Encoder, data::Type, decode, encode};

use super::Stored;

/// The values so far. A repeat is written as its number among them.
#[derive(Default)]
pub struct ValueTable {
    /// Holding the values also keeps their addresses from being used again.
    values: Vec<Stored>,
    numbers: HashMap<(usize, usize), usize>,
}

impl AsMut<ValueTable> for ValueTable {
    fn as_mut(&mut self) -> &mut ValueTable {
        self
    }
}

impl Stored {
    /// The address and size of the value in memory, which its clones share.
    pub(super) fn identity(&self) -> (usize, usize) {
        let address = match self {
            Stored::Whole(blob) => blob.bytes().as_ptr().addr(),
            Stored::Grown(growth) => Arc::as_ptr(growth).addr(),
            Stored::Patched(patched) => Arc::as_ptr(patched).addr(),
        };
        (address, self.size())
    }
}

impl<C: AsMut<ValueTable>> Encode<C> for Stored {
    fn encode<W: encode::Write>(&self, to: &mut Encoder<W>, context: &mut C) -> Result<(), encode::Error<W::Error>> {
        let ValueTable { values, numbers } = context.as_mut();
        let number = *numbers.entry(self.identity()).or_insert(values.len());
        if number < values.len() {
            return to.encode(number)?.ok();
        }
        values.push(self.clone());
        to.encode(self.blob())?.ok()
    }
}

impl<'b, C: AsMut<ValueTable>> Decode<'b, C> for Stored {
    fn decode(from: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let values = &mut context.as_mut().values;
        if from.datatype()? != Type::Bytes {
            let number: usize = from.decode()?;
            return values.get(number).cloned().ok_or_else(|| decode::Error::message("there is no such value"));
        }
        let value = Stored::Whole(from.decode()?);
        values.push(value.clone());
        Ok(value)
    }
}

/// Encodes what an `Arc` holds, for `#[cbor(with)]`.
pub(super) mod shared {
    use super::*;

    pub fn encode<C, T: Encode<C> + ?Sized, W: encode::Write>(
        value: &Arc<T>,
        to: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        T::encode(value, to, context)
    }

    pub fn decode<'b, C, T: Decode<'b, C>>(from: &mut Decoder<'b>, context: &mut C) -> Result<Arc<T>, decode::Error> {
        T::decode(from, context).map(Arc::new)
    }
}
