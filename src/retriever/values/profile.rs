//! What a table's rows show of each column: how its text is spelled, and which keys its JSON has.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use crate::retriever::execute::{Datum, Rows};

/// Longer text is prose, which a query does not compare whole.
pub const LONGEST_VALUE: usize = 120;
const MOST_JSON_KEYS: usize = 30;
const DEEPEST_JSON_KEY: usize = 4;

/// A table's columns, by name.
pub type Profile = IndexMap<String, ColumnProfile>;

#[derive(Default)]
pub struct ColumnProfile {
    /// Each text with its number of rows, in the order in which they were read.
    pub values: IndexMap<String, usize>,
    /// Whether `values` has every value of the column.
    pub is_complete: bool,
    /// Whether a value that is no text was seen.
    pub has_other_types: bool,
    pub json_keys: IndexSet<String>,
}

/// Whether text is short, and can be written as a literal on one line.
pub fn can_be_shown(text: &str) -> bool {
    text.len() <= LONGEST_VALUE && !text.contains(char::is_control)
}

impl ColumnProfile {
    /// Whether the values repeat, as those of a status or a country do.
    pub fn is_category(&self) -> bool {
        !self.values.is_empty()
            && self.json_keys.is_empty()
            && self.values.values().sum::<usize>() >= 2 * self.values.len()
    }

    pub fn add(&mut self, datum: &Datum, rows: usize) {
        let text = datum.text();
        if matches!(datum, Datum::Text(_) | Datum::TextEncoded("json", _))
            && text.trim_start().starts_with(['{', '['])
            && let Ok(value) = serde_json::from_str(&text)
        {
            self.add_keys("$", &value, DEEPEST_JSON_KEY);
        }
        match datum {
            Datum::Null => {}
            Datum::Text(_) if can_be_shown(&text) => *self.values.entry(text).or_default() += rows,
            Datum::Text(_) => self.is_complete = false,
            _ => (self.is_complete, self.has_other_types) = (false, true),
        }
    }

    fn add_keys(&mut self, path: &str, value: &Value, depth: usize) {
        match value {
            _ if self.json_keys.len() >= MOST_JSON_KEYS || path.len() > LONGEST_VALUE => {}
            Value::Object(fields) if depth > 0 => {
                for (key, value) in fields {
                    let is_plain = key.chars().all(|c| c.is_alphanumeric() || c == '_');
                    let key = if is_plain { key.clone() } else { Value::from(&**key).to_string() };
                    self.add_keys(&format!("{path}.{key}"), value, depth - 1);
                }
            }
            Value::Array(items) if depth > 0 => {
                items.iter().take(3).for_each(|item| self.add_keys(&format!("{path}[*]"), item, depth - 1));
            }
            _ => drop(self.json_keys.insert(path.into())),
        }
    }
}

pub fn profile_of(rows: &Rows, columns: &[&str]) -> Profile {
    let of_column = |(index, name): (usize, &&str)| {
        let mut column = ColumnProfile { is_complete: !rows.truncated, ..ColumnProfile::default() };
        rows.rows.iter().for_each(|row| column.add(&row[index], 1));
        (name.to_string(), column)
    };
    columns.iter().enumerate().map(of_column).collect()
}
