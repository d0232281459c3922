//! What can be stored, and its encoding.

mod blob;

pub use blob::{Blob, ListParts};
