//! Joins the text of a reply, so that what a model says before and after a tool or a thought does not run together.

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

    /// Adds a piece, and returns it with the break before it, if it needs one.
    pub fn push(&mut self, piece: &str) -> &str {
        let start = self.text.len();
        if !piece.is_empty() && std::mem::take(&mut self.is_interrupted) {
            let is_word = |character: char| !character.is_whitespace();
            self.text += if self.text.ends_with(is_word) && piece.starts_with(is_word) { "\n\n" } else { "" };
        }
        self.text += piece;
        &self.text[start..]
    }
}
