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
        let error = error.to_lowercase();
        let (doubted, on_columns): (Vec<_>, Vec<_>) =
            query.columns.iter().filter_map(|it| Some((it, self.advice_on_column(query, it, &error)?))).unzip();
        // An error that names none of these columns has another cause, and the query may have been misread.
        let mut names = doubted.iter().flat_map(|column| column.qualifier.iter().chain([&column.name]));
        let is_about_columns = names.any(|name| mentions(&error, &name.to_lowercase()));
        on_tables.chain(on_columns.into_iter().filter(|_| is_about_columns)).take(MOST_NAMED).collect()
    }

    /// Returns a phrase with the joins by which a query reaches a table, or nothing if it has the table or cannot.
    pub fn way_to(&self, table: usize, query: &References) -> String {
        let (joins, used) = (Joins::of(self.catalogue), query.indices().collect::<HashSet<_>>());
        let path = joins
            .path(table, &used)
            .filter(|path| !used.contains(&table) && path.iter().all(|join| !join.on.is_empty()));
        let known_as = |index: usize| {
            let found = query.tables.iter().find(|(used, _)| *used == index);
            found.map_or(self.table_name(index), |(_, known_as)| self.identifier(known_as))
        };
        let clauses = path.iter().flatten().rev().map(|join| {
            format!(" JOIN {} ON {}", self.table_name(join.from), self.join_condition(join, &known_as(join.to)))
        });
        path.as_ref().map_or(String::new(), |_| format!(", with{}", clauses.collect::<String>()))
    }

    /// `error` is in lowercase.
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
        let is_ambiguous = qualifier.is_none() && error.contains("ambiguous") && mentions(error, &name.to_lowercase());
        if !query.resolve(column).is_empty() && !is_ambiguous {
            return None;
        }
        if !choices.is_empty() {
            return Some(format!("Instead of {written}, write {}.", choices.join(" or ")));
        }

        let (joins, used) = (Joins::of(self.catalogue), query.indices().collect());
        let owners = tables.iter().enumerate().filter_map(|(index, table)| Some((index, table.column(name)?)));
        let distance = |&(index, _): &(usize, usize)| joins.path(index, &used).map_or(usize::MAX, |path| path.len());
        if let Some((owner, position)) = owners.min_by_key(distance) {
            return Some(format!(
                "Instead of {written}, write {}{}.",
                self.column_name(owner, &tables[owner].columns[position].name),
                self.way_to(owner, query)
            ));
        }
        let columns = query.tables.iter().flat_map(|(index, known_as)| {
            tables[*index].columns.iter().map(move |column| ((known_as, &column.name), &column.name))
        });
        let similar = most_similar(name, columns).into_iter();
        let similar: Vec<_> =
            similar.map(|(table, column)| format!("{}.{}", self.identifier(table), self.identifier(column))).collect();
        mentions(error, &name.to_lowercase()).then(|| match &similar[..] {
            [] => format!("No table has a column {name}."),
            _ => format!("No table has a column {name}; similar ones are {}.", similar.join(", ")),
        })
    }
}
