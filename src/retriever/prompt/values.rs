//! Stored values as the model reads them.

use super::schema::{SchemaText, ValueNotes};
use crate::retriever::values::{ColumnProfile, Match, Miss, Profile};
use crate::retriever::{references::References, settings::Settings};

const LONGEST_SAMPLE: usize = 60;
const MOST_LISTED: usize = 12;

impl SchemaText<'_> {
    /// Says what each column holds. Lists and JSON keys are shown while `room` lasts, and samples always.
    pub fn value_notes(&self, table: usize, profile: &Profile, settings: &Settings, room: &mut usize) -> ValueNotes {
        let mut notes = ValueNotes::new();
        for column in &self.catalogue.tables[table].columns {
            let Some(found) = profile.get(&column.name) else { continue };
            // An enum's definition already has its values.
            let is_enum = !column.values.is_empty() || column.kind.starts_with("enum(");
            let summary = self.summary(found, settings).filter(|summary| !is_enum && summary.len() <= *room);
            *room -= summary.as_ref().map_or(0, String::len);
            let sampled = || {
                let list = self
                    .literals(found.values.keys().filter(|text| text.len() <= LONGEST_SAMPLE).take(settings.samples));
                (!list.is_empty()).then(|| format!("e.g. {list}"))
            };
            notes.extend(summary.or_else(sampled).map(|note| (column.name.clone(), note)));
        }
        notes
    }

    /// Without `match_values`, it shows no more values than `samples` allows, and no JSON key that looks like data.
    fn summary(&self, column: &ColumnProfile, settings: &Settings) -> Option<String> {
        let most = if settings.match_values { MOST_LISTED.max(settings.samples) } else { settings.samples };
        let is_short = column.values.len() <= most && column.values.keys().all(|text| text.len() <= LONGEST_SAMPLE);
        let keys = column.json_keys.iter().filter(|key| settings.match_values || !key.contains('"'));
        let keys: Vec<_> = keys.map(String::as_str).collect();
        if !keys.is_empty() {
            Some(format!("JSON with {}", keys.join(", ")))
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

    pub fn match_paragraph(&self, matches: &[Match]) -> Option<String> {
        let paragraph = || format!("Stored values that resemble the question's words:\n{}", self.match_lines(matches));
        (!matches.is_empty()).then(paragraph)
    }

    /// Writes a line for each column, with its matched values.
    fn match_lines(&self, matches: &[Match]) -> String {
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

    pub fn advice_on_miss(&self, miss: &Miss, query: &References) -> String {
        let whole: Vec<_> = miss.similar.iter().filter(|found| found.is_whole()).collect();
        let own = whole.iter().find(|found| found.table == miss.table && found.column == miss.column);
        if let Some(found) = own.or(whole.iter().find(|found| found.table == miss.table)).or(whole.first()) {
            let condition = self.match_lines(std::slice::from_ref(found));
            return format!("The closest stored value is {condition}{}.", self.way_to(found.table, query));
        }
        let column = self.column_name(miss.table, miss.column);
        let similar = self.match_paragraph(&miss.similar).map(|paragraph| format!("\n{paragraph}"));
        format!("{column} has values such as {}.{}", self.literals(&miss.common), similar.unwrap_or_default())
    }
}
