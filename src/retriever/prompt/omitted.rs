//! Tables that did not fit in the prompt: how they are named to the model, and which of them it asks for.

use super::{
    ranking::{Selection, scores},
    schema::SchemaText,
};
use crate::retriever::{extract::SHOW_TABLES, words::mentions};

/// A request by words, and not by names, gets this many tables.
const MOST_FOUND: usize = 5;

impl SchemaText<'_> {
    /// Returns a paragraph with as many names as fit in `room` bytes, or nothing if every table is shown.
    pub fn omitted_names(&self, Selection { omitted, .. }: &Selection, mut room: usize) -> String {
        if omitted.is_empty() {
            return String::new();
        }
        let fits = |name: &String| room.checked_sub(name.len() + 2).inspect(|left| room = *left).is_some();
        let names: Vec<_> = omitted.iter().map(|&index| self.table_name(index)).take_while(fits).collect();
        let (more, asked) = match omitted.len() - names.len() {
            0 => (String::new(), "their names"),
            rest => (format!(", and {rest} more"), "their names, or words to find them by"),
        };
        format!(
            "\n\nThere are also these tables: {}{more}.\nIf you need some of them, first reply with {SHOW_TABLES}: and \
             {asked}.",
            names.join(", ")
        )
    }

    /// Returns the omitted tables that `text` names.
    pub fn named_in(&self, text: &str, selection: &Selection) -> Vec<usize> {
        let text = text.to_lowercase();
        let is_named = |index: &usize| mentions(&text, &self.catalogue.tables[*index].name.to_lowercase());
        selection.omitted.iter().copied().filter(is_named).collect()
    }

    /// Returns the omitted tables that `request` names, or else those that best match its words.
    pub fn requested_by(&self, request: &str, selection: &Selection) -> Vec<usize> {
        let named = self.named_in(request, selection);
        if !named.is_empty() {
            return named;
        }
        let scores = scores(self.catalogue, request);
        let mut found: Vec<_> = selection.omitted.iter().copied().filter(|&index| scores[index] > 0.0).collect();
        found.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
        found.truncate(MOST_FOUND);
        found
    }
}
