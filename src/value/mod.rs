//! What can be stored, and its encoding.

mod blob;
mod canonical;
mod json;
mod token;
mod tree;

#[cfg(test)]
mod tests;

pub use blob::{Blob, ListParts};
pub use token::{Collection, MAX_NESTING, Reader, Token, ValueError, Writer};
pub use tree::{Extension, Text, Value};
