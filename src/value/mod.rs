//! What can be stored, and its encoding.

mod blob;
mod canonical;
mod json;
mod matching;
mod patch;
mod patched;
mod placeholder;
mod token;
mod tree;

#[cfg(test)]
mod tests;

pub use blob::{Blob, ListParts};
pub use patch::Patch;
pub use patched::{Base, Patched};
pub use placeholder::Placeholder;
pub use token::{Collection, Reader, Token, ValueError, Writer};
pub use tree::Value;
