//! The limit on text that a store may index.

use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, Result};

/// The width of MySQL's text columns.
pub const MAX_INDEXED_BYTES: usize = 512;

/// Whether every database can hold this text in an indexed column. PostgreSQL's text cannot hold NUL.
pub fn is_indexable(text: &str) -> bool {
    text.len() <= MAX_INDEXED_BYTES && !text.contains('\0')
}

/// Checks an id, a label or an event's name.
pub fn check_text(what: &str, text: &str) -> Result<()> {
    if text.is_empty() || !is_indexable(text) {
        let shown: String = text.chars().take(40).collect();
        return Err(Error::InvalidArgument(format!(
            "{what} must be 1 to {MAX_INDEXED_BYTES} bytes of text without NUL, not {shown:?}"
        )));
    }
    Ok(())
}

pub fn check_labels(labels: &[(String, String)]) -> Result<()> {
    labels
        .iter()
        .try_for_each(|(name, value)| check_text("a label's name", name).and(check_text("a label's value", value)))
}

/// Whether two names differ only in case, spacing, invisible marks or the encoding of their letters.
pub fn is_same_person(one: &str, other: &str) -> bool {
    let is_unseen = |it: &char| {
        it.is_whitespace()
            || matches!(it, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
            || matches!(it, '\u{2060}'..='\u{206f}' | '\u{feff}')
    };
    let letters = |name: &str| name.nfkc().filter(|it| !is_unseen(it)).collect::<String>().to_lowercase();
    letters(one) == letters(other)
}

/// Returns a run's id, or a part of one, without the case and the separators that a search forgives.
pub fn searchable(id: &str) -> String {
    id.to_lowercase().replace([' ', '-', '_'], "")
}
