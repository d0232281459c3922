//! A value that patches have built, which shares its bytes with its earlier versions.
//!
//! A version is a layer of pieces over a base. A new layer is merged with the one below until that one has more than
//! twice its pieces. So the layers are fewer than the bits of a number, and reading or dropping them may recurse.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use super::{
    Blob, ListParts,
    blob::{LIST_HEADER_BYTES, list_header},
    patch::{Patch, checksum},
};

pub struct Patched {
    base: Base,
    /// Each piece, after the position in the value at which it ends. No piece is empty.
    pieces: Vec<(usize, Piece)>,
    /// The value's checksum, which is unknown after items were appended.
    checksum: Option<u64>,
    /// The bytes of the whole value at the bottom and of all pieces since, whether or not they are still in use.
    held: usize,
}

#[derive(Clone)]
pub enum Base {
    Whole(Blob),
    Patched(Arc<Patched>),
}

enum Piece {
    New(Bytes),
    Copy(Range<usize>),
}

impl Piece {
    fn len(&self) -> usize {
        match self {
            Piece::New(bytes) => bytes.len(),
            Piece::Copy(range) => range.len(),
        }
    }

    fn slice(&self, part: Range<usize>) -> Piece {
        match self {
            Piece::New(bytes) => Piece::New(bytes.slice(part)),
            Piece::Copy(range) => Piece::Copy(range.start + part.start..range.start + part.end),
        }
    }
}

fn push(pieces: &mut Vec<(usize, Piece)>, piece: Piece) {
    if piece.len() > 0 {
        pieces.push((pieces.last().map_or(0, |(end, _)| *end) + piece.len(), piece));
    }
}

impl Patched {
    /// Returns `None` if the patch was not made for this base.
    pub fn new(base: Base, patch: &Patch) -> Option<Self> {
        let (size, sum) = match &base {
            Base::Whole(blob) => (blob.bytes().len(), checksum(blob.bytes())),
            Base::Patched(base) => (base.size(), base.checksum.unwrap_or_else(|| checksum(base.blob().bytes()))),
        };
        if sum != patch.base || !patch.fits(size) {
            return None;
        }
        let mut inserted = Bytes::copy_from_slice(&patch.inserted);
        let pieces = patch.edits.iter().flat_map(|edit| {
            [Piece::New(inserted.split_to(edit.inserted)), Piece::Copy(edit.start..edit.start + edit.copied)]
        });
        Some(Self::layer(base, pieces, Some(patch.result)))
    }

    /// Returns this list with more items, or `None` if it is no list.
    pub fn append(self: &Arc<Self>, more: ListParts) -> Option<Self> {
        let (count, body) = self.list_header()?;
        let header = Blob::list(count + more.count, []).bytes().clone();
        let pieces = [Piece::New(header), Piece::Copy(body..self.size()), Piece::New(more.body)];
        Some(Self::layer(Base::Patched(self.clone()), pieces, None))
    }

    fn layer(base: Base, pieces: impl IntoIterator<Item = Piece>, checksum: Option<u64>) -> Self {
        let held = match &base {
            Base::Whole(blob) => blob.bytes().len(),
            Base::Patched(base) => base.held,
        };
        let mut layer = Self { base, pieces: Vec::new(), checksum, held };
        for piece in pieces {
            layer.held += size_of::<(usize, Piece)>() + if let Piece::New(bytes) = &piece { bytes.len() } else { 0 };
            push(&mut layer.pieces, piece);
        }
        while let Base::Patched(below) = &layer.base
            && below.pieces.len() <= 2 * layer.pieces.len()
        {
            let mut merged = Vec::new();
            for (_, piece) in layer.pieces {
                match piece {
                    Piece::Copy(range) => below.parts(range).for_each(|(it, part)| push(&mut merged, it.slice(part))),
                    new => push(&mut merged, new),
                }
            }
            layer = Self { base: below.base.clone(), pieces: merged, ..layer };
        }
        layer.pieces.shrink_to_fit();
        layer
    }

    pub fn size(&self) -> usize {
        self.pieces.last().map_or(0, |(end, _)| *end)
    }

    /// Whether the value keeps more than twice its size alive. A copy then costs less than the changes that led to it.
    pub fn is_wasteful(&self) -> bool {
        self.held > 2 * self.size()
    }

    /// Returns the number of pieces in each layer, from this one down, and the whole value at the bottom.
    #[cfg(test)]
    pub fn layers(&self) -> (Vec<usize>, &Blob) {
        let (mut layers, bottom) = match &self.base {
            Base::Whole(blob) => (Vec::new(), blob),
            Base::Patched(below) => below.layers(),
        };
        layers.insert(0, self.pieces.len());
        (layers, bottom)
    }

    pub fn is_list(&self) -> bool {
        self.list_header().is_some()
    }

    pub fn blob(&self) -> Blob {
        Blob::new(self.first_bytes(self.size()))
    }

    fn list_header(&self) -> Option<(u64, usize)> {
        list_header(&self.first_bytes(self.size().min(LIST_HEADER_BYTES)), self.size())
    }

    fn first_bytes(&self, count: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(count);
        self.read(0..count, &mut bytes);
        bytes
    }

    fn read(&self, range: Range<usize>, into: &mut Vec<u8>) {
        for (piece, part) in self.parts(range) {
            match (piece, &self.base) {
                (Piece::New(bytes), _) => into.extend_from_slice(&bytes[part]),
                (Piece::Copy(from), Base::Whole(blob)) => into.extend_from_slice(&blob.bytes()[from.clone()][part]),
                (Piece::Copy(from), Base::Patched(base)) => {
                    base.read(from.start + part.start..from.start + part.end, into)
                }
            }
        }
    }

    /// Returns the pieces that hold this range of the value, each with the part of it that lies in the range.
    fn parts(&self, range: Range<usize>) -> impl Iterator<Item = (&Piece, Range<usize>)> {
        let first = self.pieces.partition_point(|(end, _)| *end <= range.start);
        self.pieces[first..].iter().map_while(move |(end, piece)| {
            let start = end - piece.len();
            (start < range.end).then(|| (piece, range.start.saturating_sub(start)..range.end.min(*end) - start))
        })
    }
}

impl std::fmt::Debug for Patched {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} patched bytes", self.size())
    }
}
