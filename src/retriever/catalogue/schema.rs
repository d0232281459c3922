//! Tables, columns and keys, and how a name finds its table.

use std::collections::HashMap;

use crate::{
    database::Dialect,
    retriever::syntax::{Quoting, RowFilter},
};

pub struct Catalogue {
    pub dialect: Dialect,
    pub quoting: Quoting,
    pub tables: Vec<Table>,
    /// PostgreSQL's functions that take one argument, each with whether that can be a table's row.
    pub unary_functions: HashMap<String, bool>,
    /// For the names of PostgreSQL's extension functions, as `name` and `schema.name`, the extension of each function
    /// that the name can mean. A function that belongs to none has the empty string.
    pub function_owners: HashMap<String, Vec<String>>,
    /// The tables' indices by lowercase name.
    by_name: HashMap<String, Vec<usize>>,
}

#[derive(Default)]
pub struct Table {
    pub schema: String,
    pub name: String,
    /// Whether the table is on the search path, so that its name alone finds it.
    pub is_on_path: bool,
    pub is_view: bool,
    /// Whether the table is a partition, which is read only through its parent.
    pub is_partition: bool,
    /// MySQL's storage engine.
    pub engine: String,
    pub comment: String,
    /// Text that names the other tables whose rows it shows. `None` where that cannot be known.
    pub sources: Option<String>,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    pub references: Vec<Reference>,
    /// Whether the table has, or may come to have, other columns than the visible ones.
    pub is_narrowed: bool,
    pub filter: Option<RowFilter>,
}

#[derive(Default)]
pub struct Column {
    pub name: String,
    pub kind: String,
    pub is_required: bool,
    pub comment: String,
    /// An enum's values, as SQL literals.
    pub values: String,
    /// The built-in type that the values are stored as, which is `any` in SQLite. It is empty for other types, and for
    /// a column that is computed when it is read, as in a view.
    pub stored_type: String,
    /// Two columns with the same text here have the same collation.
    pub collation: String,
}

#[derive(PartialEq)]
pub struct Reference {
    pub columns: Vec<String>,
    /// The schema and the name of the referenced table.
    pub target: [String; 2],
    pub target_columns: Vec<String>,
}

impl Table {
    pub fn is_restricted(&self) -> bool {
        self.is_narrowed || self.filter.is_some()
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
    }
}

impl Catalogue {
    pub(super) fn new(
        dialect: Dialect,
        quoting: Quoting,
        tables: Vec<Table>,
        unary_functions: HashMap<String, bool>,
        function_owners: HashMap<String, Vec<String>>,
    ) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (index, table) in tables.iter().enumerate() {
            by_name.entry(table.name.to_lowercase()).or_default().push(index);
        }
        Self { dialect, quoting, tables, unary_functions, function_owners, by_name }
    }

    /// The tables that `table` or `schema.table` could mean.
    pub(super) fn matching(&self, name: &[impl AsRef<str>]) -> Vec<usize> {
        let ([.., last], true) = (name, name.len() <= 2) else { return Vec::new() };
        let named = self.by_name.get(&last.as_ref().to_lowercase()).into_iter().flatten().copied();
        named
            .filter(|&index| name.len() == 1 || self.tables[index].schema.eq_ignore_ascii_case(name[0].as_ref()))
            .collect()
    }

    /// Finds the table that a name means. It prefers one on the search path, and then one in the same case. An
    /// ambiguous name finds none.
    pub fn find(&self, name: &[impl AsRef<str>]) -> Option<usize> {
        let fit = |&index: &usize| {
            let (table, parts) = (&self.tables[index], name.iter().rev().map(AsRef::as_ref));
            (name.len() == 1 && table.is_on_path, parts.zip([&table.name, &table.schema]).all(|(a, b)| a == b))
        };
        let candidates = self.matching(name);
        let best = candidates.iter().copied().max_by_key(fit)?;
        (candidates.iter().filter(|other| fit(other) == fit(&best)).count() == 1).then_some(best)
    }

    /// A table's name without quotes, after its schema if that is needed to find it.
    pub fn plain_name(&self, index: usize) -> String {
        let Table { schema, name, is_on_path, .. } = &self.tables[index];
        if *is_on_path { name.clone() } else { format!("{schema}.{name}") }
    }

    pub fn qualified_name(&self, index: usize) -> String {
        let Table { schema, name, .. } = &self.tables[index];
        format!("{}.{}", self.dialect.identifier(schema), self.dialect.identifier(name))
    }
}
