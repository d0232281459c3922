//! The places where a query reads a table, and the subquery that replaces a restricted one.

use std::collections::{BTreeMap, HashMap};

use sqlparser::ast::Ident;

use crate::{
    database::Dialect,
    error::Result,
    retriever::{
        catalogue::{Catalogue, Table},
        settings::Params,
        syntax::Tokens,
    },
};

/// SQLite does not let a subquery have a column named `true` or `false`, so such a column gets this prefix there.
pub const BOOLEAN_PREFIX: &str = "perdure_column_";

fn needs_prefix(dialect: Dialect, name: &str) -> bool {
    dialect == Dialect::Sqlite && ["true", "false"].iter().any(|word| name.eq_ignore_ascii_case(word))
}

/// What each table name of a query refers to, by the position of the name's first token.
#[derive(Default)]
pub struct Reads {
    pub tables: BTreeMap<usize, Read>,
    /// The position of the CTE that each name refers to.
    pub ctes: HashMap<usize, usize>,
}

/// One place where a query reads a table.
#[derive(Default)]
pub struct Read {
    /// The table's index in the catalogue.
    pub index: usize,
    pub written_name: Vec<Ident>,
    /// The ` AS name` that the subquery needs, unless the query has an alias or cannot have one.
    pub alias: String,
    /// Whether the query says `ONLY`.
    pub is_only: bool,
    /// The `TABLESAMPLE` clause, after a space.
    pub sample: String,
    /// Copies of the query's leakproof conditions. The guard writes them itself, from visible columns and values.
    pub conditions: Vec<String>,
    /// The full-text conditions that were moved here from the query.
    pub searches: Vec<String>,
    /// Whether the conditions select rows by the primary key.
    pub is_by_key: bool,
    /// How many of the conditions come from joins.
    pub joined_columns: usize,
    /// Whether the subquery also selects `rowid`.
    pub has_rowid: bool,
    /// Whether the subquery sorts its rows, because the order that they come in depends on hidden rows.
    pub is_sorted: bool,
}

impl Read {
    pub fn table<'a>(&self, catalogue: &'a Catalogue) -> &'a Table {
        &catalogue.tables[self.index]
    }

    /// Writes the WHERE clause of the row filter and `conditions`, after a space, or nothing if there are neither.
    pub fn where_clause(&self, conditions: &[String], catalogue: &Catalogue, params: &Params) -> Result<String> {
        let filter = self.table(catalogue).filter.as_ref().map(|filter| filter.bound(params)).transpose()?;
        let all: Vec<_> = filter.iter().chain(conditions).map(|condition| format!("({condition})")).collect();
        Ok(if all.is_empty() { String::new() } else { format!(" WHERE {}", all.join(" AND ")) })
    }

    fn subquery(&self, catalogue: &Catalogue, params: &Params, tokens: &Tokens) -> Result<String> {
        let table = self.table(catalogue);
        let quoted: Vec<_> = table.columns.iter().map(|column| tokens.quoted(&column.name)).collect();
        let selected = table.columns.iter().zip(&quoted).map(|(column, quoted)| match &column.name {
            name if needs_prefix(catalogue.dialect, name) => format!("{quoted} AS {BOOLEAN_PREFIX}{name}"),
            _ => quoted.clone(),
        });
        let columns = selected.collect::<Vec<_>>().join(", ") + if self.has_rowid { ", rowid AS rowid" } else { "" };
        let only = if self.is_only { "ONLY " } else { "" };
        let source = format!("{only}{}{}", catalogue.qualified_name(self.index), self.sample);
        // Without a filter the database merges the subquery into the query, which has the copied conditions itself.
        let copied = if table.filter.is_some() { &self.conditions[..] } else { &[] };
        let mut clauses = self.where_clause(&[copied, &self.searches].concat(), catalogue, params)?;
        if self.is_sorted {
            let key: Vec<_> = table.primary_key.iter().map(|name| tokens.quoted(name)).collect();
            clauses += &format!(" ORDER BY {}", if key.is_empty() { quoted } else { key }.join(", "));
        }
        // This clause keeps the query planner from trying the query's other conditions on hidden rows first, since an
        // error could quote such a row.
        let fence = match catalogue.dialect {
            _ if table.filter.is_none() => "",
            Dialect::Sqlite => " LIMIT -1 OFFSET 0",
            Dialect::Postgres => " OFFSET 0",
            Dialect::MySql => " LIMIT 18446744073709551615",
        };
        Ok(format!("(SELECT {columns} FROM {source}{clauses}{fence})"))
    }
}

impl Reads {
    /// Replaces the name of each restricted table with a subquery over its visible rows and columns.
    pub fn replace_restricted(&self, catalogue: &Catalogue, params: &Params, tokens: &mut Tokens) -> Result<()> {
        for read in self.tables.values().filter(|read| read.table(catalogue).is_restricted()) {
            let subquery = read.subquery(catalogue, params, tokens)?;
            tokens.replace(&read.written_name.iter().collect::<Vec<_>>(), subquery + &read.alias)?;
            for column in read.table(catalogue).columns.iter().filter(|it| needs_prefix(catalogue.dialect, &it.name)) {
                tokens.rename_quoted(&column.name, &format!("{BOOLEAN_PREFIX}{}", column.name));
            }
        }
        Ok(())
    }
}
