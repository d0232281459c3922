//! What the schema can add to a database's error: where a column really is, and how to reach it.

use std::collections::HashSet;

use super::{joins::Joins, schema::SchemaText};
use crate::retriever::{
    references::{ColumnName, References},
    words::{folded, mentions},
};

const MOST_NAMED: usize = 3;
/// Names that are less alike than this are not offered as what was meant.
const LEAST_SIMILARITY: f64 = 0.8;

/// Returns the items whose names are most like `wanted`.
fn most_similar<'a, T>(wanted: &str, items: impl Iterator<Item = (T, &'a String)>) -> Vec<T> {
    let letters = |name: &str| folded(name).replace(|c: char| !c.is_alphanumeric(), "");
    let wanted = letters(wanted);
    let similarity = |name: String| {
        let is_part = name.len().min(wanted.len()) >= 2 && (name.ends_with(&wanted) || wanted.ends_with(&name));
        strsim::jaro_winkler(&name, &wanted).max(if is_part { 0.9 } else { 0.0 })
    };
    let scored = items.map(|(item, name)| (item, similarity(letters(name))));
    let mut scored: Vec<_> = scored.filter(|(_, score)| *score >= LEAST_SIMILARITY).collect();
    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    scored.into_iter().take(MOST_NAMED).map(|(item, _)| item).collect()
}

impl SchemaText<'_> {
    /// Returns sentences that help to correct a query that failed with `error`.
    pub fn advice(&self, query: &References, error: &str) -> Vec<String> {
        let tables = self.catalogue.tables.iter().map(|table| &table.name).enumerate();
        let on_tables = query.unknown_tables.iter().filter_map(|name| {
            let names: Vec<_> = most_similar(name, tables.clone()).into_iter().map(|it| self.table_name(it)).collect();
            (!names.is_empty()).then(|| format!("Tables with a name like {name}: {}.", names.join(", ")))
        });
        let on_columns = query.columns.iter().filter_map(|column| self.advice_on_column(query, column, error));
        on_tables.chain(on_columns).take(MOST_NAMED).collect()
    }

    fn advice_on_column(&self, query: &References, column: &ColumnName, error: &str) -> Option<String> {
        let (tables, ColumnName { qualifier, name }) = (&self.catalogue.tables, column);
        let is_string = query.conditions.iter().any(|condition| condition.text == *name);
        if is_string || query.is_own_name(qualifier.as_ref().unwrap_or(name)) || !query.unknown_tables.is_empty() {
            return None;
        }
        let written = qualifier.iter().chain([name]).cloned().collect::<Vec<_>>().join(".");
        let in_query = |&(index, ref known_as): &(usize, String)| {
            let column = &tables[index].columns[tables[index].column(name)?];
            Some(format!("{}.{}", self.identifier(known_as), self.identifier(&column.name)))
        };
        let choices: Vec<_> =
            query.tables.iter().filter_map(in_query).collect::<indexmap::IndexSet<_>>().into_iter().collect();
        let error = error.to_lowercase();
        let is_ambiguous = qualifier.is_none() && error.contains("ambiguous") && mentions(&error, &name.to_lowercase());
        if !query.resolve(column).is_empty() && !is_ambiguous {
            return None;
        }
        if !choices.is_empty() {
            return Some(format!("Instead of {written}, write {}.", choices.join(" or ")));
        }

        let (joins, used) =
            (Joins::of(self.catalogue), query.tables.iter().map(|(index, _)| *index).collect::<HashSet<_>>());
        let owners = (0..tables.len()).filter(|&index| tables[index].column(name).is_some());
        let nearest = owners
            .map(|index| (index, joins.path(index, &used)))
            .min_by_key(|(_, path)| path.as_ref().map_or(usize::MAX, Vec::len));
        if let Some((owner, path)) = nearest {
            let known_as = |index: usize| {
                let found = query.tables.iter().find(|(used, _)| *used == index);
                found.map_or(self.table_name(index), |(_, known_as)| self.identifier(known_as))
            };
            let path = path.filter(|path| path.iter().all(|join| !join.on.is_empty())).unwrap_or_default();
            let clauses = path.iter().rev().map(|join| {
                let equal = |(own, other): &(String, String)| {
                    format!("{} = {}.{}", self.column_name(join.from, own), known_as(join.to), self.identifier(other))
                };
                format!(
                    " JOIN {} ON {}",
                    self.table_name(join.from),
                    join.on.iter().map(equal).collect::<Vec<_>>().join(" AND ")
                )
            });
            let how = if path.is_empty() { String::new() } else { format!(", with{}", clauses.collect::<String>()) };
            return Some(format!("Instead of {written}, write {}{how}.", self.column_name(owner, name)));
        }
        let columns = query.tables.iter().flat_map(|(index, known_as)| {
            tables[*index].columns.iter().map(move |column| ((known_as, &column.name), &column.name))
        });
        let similar = most_similar(name, columns).into_iter();
        let similar: Vec<_> =
            similar.map(|(table, column)| format!("{}.{}", self.identifier(table), self.identifier(column))).collect();
        mentions(&error, &name.to_lowercase()).then(|| match &similar[..] {
            [] => format!("No table has a column {name}."),
            _ => format!("No table has a column {name}; similar ones are {}.", similar.join(", ")),
        })
    }
}
