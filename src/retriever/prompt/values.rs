//! Stored values as the model reads them.

use super::schema::{SchemaText, ValueNotes};
use crate::retriever::values::{ColumnProfile, Match, Miss, Profile};

const LONGEST_SAMPLE: usize = 60;
const MOST_LISTED: usize = 12;

impl SchemaText<'_> {
    /// Says what each column holds. Lists and JSON keys are shown while `room` lasts, and samples always.
    pub fn value_notes(&self, table: usize, profile: &Profile, samples: usize, room: &mut usize) -> ValueNotes {
        let mut notes = ValueNotes::new();
        for column in &self.catalogue.tables[table].columns {
            let Some(found) = profile.get(&column.name) else { continue };
            // An enum's definition already has its values.
            let is_enum = !column.values.is_empty() || column.kind.starts_with("enum(");
            let summary = self.summary(found).filter(|summary| !is_enum && summary.len() <= *room);
            *room -= summary.as_ref().map_or(0, String::len);
            let sampled = || {
                let list = self.literals(found.values.keys().filter(|text| text.len() <= LONGEST_SAMPLE).take(samples));
                (!list.is_empty()).then(|| format!("e.g. {list}"))
            };
            notes.extend(summary.or_else(sampled).map(|note| (column.name.clone(), note)));
        }
        notes
    }

    fn summary(&self, column: &ColumnProfile) -> Option<String> {
        let is_short =
            column.values.len() <= MOST_LISTED && column.values.keys().all(|text| text.len() <= LONGEST_SAMPLE);
        if !column.json_keys.is_empty() {
            Some(format!("JSON with {}", column.json_keys.iter().cloned().collect::<Vec<_>>().join(", ")))
        } else if is_short && column.is_category() {
            Some(format!(
                "{} {}",
                if column.is_complete { "one of" } else { "e.g." },
                self.literals(column.values.keys())
            ))
        } else {
            None
        }
    }

    /// Writes a line for each column, with its matched values.
    pub fn match_lines(&self, matches: &[Match]) -> String {
        let mut columns = indexmap::IndexMap::<_, Vec<_>>::new();
        matches
            .iter()
            .for_each(|it| columns.entry(self.column_name(it.table, &it.column)).or_default().push(&it.value));
        let lines = columns.into_iter().map(|(column, values)| match values[..] {
            [only] => format!("{column} = {}", self.literal(only)),
            _ => format!("{column} IN ({})", self.literals(values)),
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    pub fn unmet_condition(&self, miss: &Miss) -> String {
        let (column, condition) = (self.column_name(miss.table, miss.column), miss.condition);
        let column = condition.function.as_ref().map_or(column.clone(), |function| format!("{function}({column})"));
        format!("no row has {column} {} {}", condition.operator, self.literal(&condition.text))
    }

    pub fn advice_on_miss(&self, miss: &Miss) -> String {
        let common = format!(
            "{} has values such as {}.",
            self.column_name(miss.table, miss.column),
            self.literals(&miss.common)
        );
        if miss.similar.is_empty() {
            common
        } else {
            format!("{common}\nSimilar stored values:\n{}", self.match_lines(&miss.similar))
        }
    }
}
