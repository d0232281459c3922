//! A table as the model reads it.

use std::collections::HashMap;

use indexmap::IndexSet;
use sqlparser::{keywords::Keyword, tokenizer::Token};

use super::schema::{Catalogue, Reference};
use crate::{
    database::Dialect,
    retriever::{
        execute::{Datum, Rows},
        syntax::is_clause_word,
    },
};

const LONGEST_SAMPLE: usize = 60;

/// Sample values by column, as SQL literals.
pub type Samples = HashMap<String, String>;

/// Picks each column's sample values. Only text is sampled, since the model needs to see how it is spelled.
pub fn samples_of(rows: &Rows, wanted: usize) -> Samples {
    let of_column = |(index, name): (usize, &String)| {
        let texts =
            rows.rows.iter().filter_map(|row| if let Datum::Text(text) = &row[index] { Some(text) } else { None });
        let distinct: IndexSet<_> = texts.filter(|text| text.len() <= LONGEST_SAMPLE).collect();
        let quoted: Vec<_> =
            distinct.iter().take(wanted).map(|text| format!("'{}'", text.replace('\'', "''"))).collect();
        (name.clone(), quoted.join(", "))
    };
    rows.columns.iter().enumerate().map(of_column).collect()
}

/// Builds a SQL comment. It stays on one line, so that stored text cannot pass for more of the schema.
fn remark(parts: &[(&str, &str)]) -> String {
    let parts: Vec<_> =
        parts.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| format!("{label}{text}")).collect();
    if parts.is_empty() { String::new() } else { format!(" -- {}", parts.join("; ").replace(char::is_control, " ")) }
}

impl Catalogue {
    /// Writes a name, in quotes only where it needs them.
    fn identifier(&self, name: &str) -> String {
        let keeps_case = self.dialect != Dialect::Postgres;
        let is_plain = |c: char| {
            c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_' || (keeps_case && c.is_ascii_uppercase())
        };
        let is_reserved = is_clause_word(name)
            || matches!(Token::make_keyword(name), Token::Word(word) if matches!(word.keyword,
                Keyword::USER | Keyword::TABLE | Keyword::DESC | Keyword::KEY | Keyword::RANK | Keyword::TO | Keyword::DEFAULT));
        let needs_quotes = is_reserved || !name.chars().all(is_plain) || name.starts_with(|c: char| c.is_ascii_digit());
        if needs_quotes { self.dialect.identifier(name) } else { name.into() }
    }

    fn identifier_list(&self, names: &[String]) -> String {
        format!("({})", names.iter().map(|name| self.identifier(name)).collect::<Vec<_>>().join(", "))
    }

    fn shown_name(&self, index: usize) -> String {
        let table = &self.tables[index];
        let schema = if table.is_on_path { String::new() } else { self.identifier(&table.schema) + "." };
        schema + &self.identifier(&table.name)
    }

    fn points_to(&self, Reference { target, target_columns, .. }: &Reference) -> String {
        let target = self.find(target).map(|target| self.shown_name(target)).unwrap_or_default();
        format!(
            " REFERENCES {target}{}",
            if target_columns.is_empty() { String::new() } else { self.identifier_list(target_columns) }
        )
    }

    pub fn describe(&self, index: usize, samples: &Samples) -> String {
        let table = &self.tables[index];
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
            let sample = samples.get(&column.name).map_or("", String::as_str);
            lines.push((line, remark(&[("", &column.comment), ("one of ", &column.values), ("e.g. ", sample)])));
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
        format!("CREATE {kind} {} ({remark}\n{body});", self.shown_name(index))
    }
}
