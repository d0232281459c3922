//! Statements as the store sends them: plain SQL, or a template with values for its parameters.

use std::{borrow::Cow, fmt::Write, sync::Arc};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_128;

use super::Dialect;

/// The type of a parameter.
#[derive(Clone, Copy)]
pub enum Type {
    Int,
    Bytes,
    Text,
}

pub enum Value {
    Null,
    Int(i64),
    /// These bytes are compared with a key column, and are not only stored.
    Key([u8; 16]),
    Blob(Bytes),
    Text(Cow<'static, str>),
}

impl Value {
    pub fn text(text: &str) -> Self {
        Value::Text(text.to_owned().into())
    }

    pub fn literal(&self, dialect: Dialect) -> String {
        match self {
            Value::Null => "NULL".into(),
            Value::Int(number) => number.to_string(),
            Value::Key(bytes) if dialect == Dialect::MySql => dialect.bytes(bytes),
            Value::Key(bytes) => dialect.blob(bytes),
            Value::Blob(bytes) => dialect.blob(bytes),
            Value::Text(text) => dialect.text(text),
        }
    }

    /// Returns roughly how long its literal is.
    fn size(&self) -> usize {
        match self {
            Value::Blob(bytes) => bytes.len() * 2,
            Value::Text(text) => text.len(),
            Value::Null | Value::Int(_) | Value::Key(_) => 16,
        }
    }
}

/// A statement with parameters, which a connection may prepare once and run many times.
pub struct Template {
    /// The name ends with a hash of the text and the types, so two statements of one name do the same.
    pub name: String,
    pub types: Vec<Type>,
    /// The text in pieces, each with the index of the parameter that follows it.
    pieces: Vec<(String, Option<usize>)>,
}

impl Template {
    /// `write` gets an expression for each parameter. The `label` is for people who read a server's statistics.
    pub fn new(label: &str, types: &[Type], write: impl FnOnce(Vec<String>) -> String) -> Arc<Self> {
        // SQL text has no NUL of its own.
        let text = write((0..types.len()).map(|index| format!("\0{index}\0")).collect());
        let mut split = text.split('\0');
        let index = |digits: &str| digits.parse().expect("each pair of NULs has an index between them");
        let pieces = std::iter::from_fn(|| Some((split.next()?.to_owned(), split.next().map(index)))).collect();
        let hash = xxh3_128(&types.iter().map(|each| *each as u8).chain(text.bytes()).collect::<Vec<_>>());
        Arc::new(Self { name: format!("perdure_{label}_{hash:032x}"), types: types.into(), pieces })
    }

    /// Returns the text with numbered parameters, such as `$1` or `?1`.
    pub fn with_placeholders(&self, prefix: char) -> String {
        self.fill(|sql, index| write!(sql, "{prefix}{}", index + 1).expect("writing to memory cannot fail"))
    }

    pub fn with_literals(&self, dialect: Dialect, values: &[Value]) -> String {
        self.fill(|sql, index| sql.push_str(&values[index].literal(dialect)))
    }

    fn fill(&self, write_parameter: impl Fn(&mut String, usize)) -> String {
        let mut sql = String::new();
        for (text, parameter) in &self.pieces {
            sql.push_str(text);
            parameter.iter().for_each(|index| write_parameter(&mut sql, *index));
        }
        sql
    }
}

#[derive(Clone)]
pub enum Statement {
    /// This may be several statements, with semicolons between them.
    Plain(Cow<'static, str>),
    Bound(Arc<Template>, Arc<[Value]>),
}

impl From<String> for Statement {
    fn from(sql: String) -> Self {
        Statement::Plain(sql.into())
    }
}

impl From<&'static str> for Statement {
    fn from(sql: &'static str) -> Self {
        Statement::Plain(sql.into())
    }
}

impl Statement {
    /// Returns roughly how long it is as plain SQL.
    pub fn size(&self) -> usize {
        match self {
            Statement::Plain(sql) => sql.len(),
            Statement::Bound(_, values) => values.iter().map(Value::size).sum(),
        }
    }

    pub fn to_sql(&self, dialect: Dialect) -> Cow<'_, str> {
        match self {
            Statement::Plain(sql) => Cow::Borrowed(sql),
            Statement::Bound(template, values) => template.with_literals(dialect, values).into(),
        }
    }

    /// Writes the statements as one text of plain SQL.
    pub fn join(dialect: Dialect, statements: &[Self]) -> String {
        statements.iter().map(|statement| statement.to_sql(dialect)).collect::<Vec<_>>().join(";")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_takes_placeholders_or_literals_and_is_named_after_its_text_and_types() {
        let make = |table: &str, types: &[Type]| {
            Template::new("t", types, |p| format!("SELECT {1}, {0} FROM {table} WHERE x = {1}", p[0], p[1]))
        };
        let template = make("a", &[Type::Int, Type::Text]);
        assert_eq!(template.with_placeholders('$'), "SELECT $2, $1 FROM a WHERE x = $2");
        assert_eq!(
            template.with_literals(Dialect::Sqlite, &[Value::Null, Value::text("it's $1")]),
            "SELECT 'it''s $1', NULL FROM a WHERE x = 'it''s $1'"
        );
        assert_eq!(template.name, make("a", &[Type::Int, Type::Text]).name);
        assert_ne!(template.name, make("b", &[Type::Int, Type::Text]).name);
        assert_ne!(template.name, make("a", &[Type::Int, Type::Bytes]).name);
    }
}
