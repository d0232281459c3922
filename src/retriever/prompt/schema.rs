//! Tables as the model reads them. Every name is shown in a form that works in a query.

use std::collections::HashMap;

use super::joins::Join;
use crate::database::Dialect;
use crate::retriever::{
    catalogue::{Catalogue, Reference},
    server::{Server, is_plain_name},
};

/// What is said of a table's stored values, by column.
pub type ValueNotes = HashMap<String, String>;

#[derive(Clone, Copy)]
pub struct SchemaText<'a> {
    pub catalogue: &'a Catalogue,
    pub server: &'a Server,
}

/// Builds a SQL comment. It stays on one line, so that stored text cannot pass for more of the schema.
pub fn remark(parts: &[(&str, &str)]) -> String {
    let parts: Vec<_> =
        parts.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| format!("{label}{text}")).collect();
    if parts.is_empty() { String::new() } else { format!(" -- {}", parts.join("; ").replace(char::is_control, " ")) }
}

impl SchemaText<'_> {
    /// Writes a name, in quotes only where it needs them.
    pub fn identifier(&self, name: &str) -> String {
        let dialect = self.catalogue.dialect;
        let is_bare = is_plain_name(dialect, name) && !self.server.reserved.contains(&name.to_lowercase());
        if is_bare { name.into() } else { dialect.identifier(name) }
    }

    fn identifier_list(&self, names: &[String]) -> String {
        format!("({})", names.iter().map(|name| self.identifier(name)).collect::<Vec<_>>().join(", "))
    }

    pub fn table_name(&self, index: usize) -> String {
        let table = &self.catalogue.tables[index];
        let schema = if table.is_on_path { String::new() } else { self.identifier(&table.schema) + "." };
        schema + &self.identifier(&table.name)
    }

    pub fn column_name(&self, table: usize, column: &str) -> String {
        format!("{}.{}", self.table_name(table), self.identifier(column))
    }

    /// Writes a string as a literal that gives the same string back.
    pub fn literal(&self, text: &str) -> String {
        let quoting = self.catalogue.quoting;
        let is_mysql = self.catalogue.dialect == Dialect::MySql;
        let has_escapes = quoting.nonconforming_strings || (is_mysql && !quoting.no_backslash_escapes);
        let text = if has_escapes { text.replace('\\', "\\\\") } else { text.into() };
        format!("'{}'", text.replace('\'', "''"))
    }

    pub fn literals<'v>(&self, texts: impl IntoIterator<Item = &'v String>) -> String {
        texts.into_iter().map(|text| self.literal(text)).collect::<Vec<_>>().join(", ")
    }

    fn points_to(&self, Reference { target, target_columns, .. }: &Reference) -> String {
        let target = self.catalogue.find(target).map(|target| self.table_name(target)).unwrap_or_default();
        format!(
            " REFERENCES {target}{}",
            if target_columns.is_empty() { String::new() } else { self.identifier_list(target_columns) }
        )
    }

    /// Writes a join's condition, in which the table that it leads to is called `target`.
    pub fn join_condition(&self, join: &Join, target: &str) -> String {
        let equal = |(own, other): &(String, String)| {
            format!("{} = {target}.{}", self.column_name(join.from, own), self.identifier(other))
        };
        join.on.iter().map(equal).collect::<Vec<_>>().join(" AND ")
    }

    /// The bytes that a table takes in the prompt, without its values.
    pub fn size(&self, index: usize) -> usize {
        self.definition(index, &ValueNotes::new()).len() + 1
    }

    pub fn definition(&self, index: usize, notes: &ValueNotes) -> String {
        let table = &self.catalogue.tables[index];
        let mut lines = Vec::new();
        for column in &table.columns {
            let is_only = |columns: &[String]| matches!(columns, [only] if only.eq_ignore_ascii_case(&column.name));
            let mut line = format!("{} {}", self.identifier(&column.name), column.kind).trim_end().to_owned();
            line += if is_only(&table.primary_key) {
                " PRIMARY KEY"
            } else if column.is_required {
                " NOT NULL"
            } else {
                ""
            };
            line.extend(table.references.iter().filter(|key| is_only(&key.columns)).map(|key| self.points_to(key)));
            let note = notes.get(&column.name).map_or("", String::as_str);
            lines.push((line, remark(&[("", &column.comment), ("one of ", &column.values), ("", note)])));
        }
        if table.primary_key.len() > 1 {
            lines.push((format!("PRIMARY KEY {}", self.identifier_list(&table.primary_key)), String::new()));
        }
        for key in table.references.iter().filter(|key| key.columns.len() > 1) {
            lines.push((
                format!("FOREIGN KEY {}{}", self.identifier_list(&key.columns), self.points_to(key)),
                String::new(),
            ));
        }
        let comma = |number: usize| if number + 1 < lines.len() { "," } else { "" };
        let body: String = lines
            .iter()
            .enumerate()
            .map(|(number, (line, remark))| format!("  {line}{}{remark}\n", comma(number)))
            .collect();
        let filtered = if table.filter.is_some() { "already limited to the asker's rows" } else { "" };
        let (kind, remark) =
            (if table.is_view { "VIEW" } else { "TABLE" }, remark(&[("", &table.comment), ("", filtered)]));
        format!("CREATE {kind} {} ({remark}\n{body});", self.table_name(index))
    }
}
