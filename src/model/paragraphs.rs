//! Joins the text of a reply, so that what a model says before and after a tool or a thought does not run together.

use serde_json::Value;

use super::json::{items, text};

/// The text of a message's content, which is text itself or a list of parts.
pub fn said_in(content: &Value) -> String {
    let mut said = Paragraphs::default();
    said.push_content(content);
    said.text
}

#[derive(Default)]
pub struct Paragraphs {
    pub text: String,
    is_interrupted: bool,
}

impl Paragraphs {
    /// Begins after text that something else has followed.
    pub fn after(text: String) -> Self {
        Self { text, is_interrupted: true }
    }

    pub fn interrupt(&mut self) {
        self.is_interrupted = true;
    }

    /// Adds text or a list of parts.
    pub fn push_content(&mut self, content: &Value) {
        self.push(text(content));
        for part in items(content) {
            match part["text"].as_str() {
                Some(piece) => self.push(piece),
                None => self.interrupt(),
            }
        }
    }

    /// Adds a piece, with a break before it if it needs one.
    pub fn push(&mut self, piece: &str) {
        if !piece.is_empty() && std::mem::take(&mut self.is_interrupted) {
            let is_word = |character: char| !character.is_whitespace();
            self.text += if self.text.ends_with(is_word) && piece.starts_with(is_word) { "\n\n" } else { "" };
        }
        self.text += piece;
    }
}
