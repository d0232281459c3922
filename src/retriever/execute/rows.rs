//! A query's limits, results and errors, in one form for every database.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct QueryLimits {
    pub max_rows: usize,
    pub max_bytes: usize,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// A type's name and a value in its usual SQL text form, from which the host makes its own `decimal`, `date`,
    /// `time`, `datetime`, `interval`, `uuid` or `json`.
    TextEncoded(&'static str, String),
    Array(Vec<Datum>),
}

impl Datum {
    pub fn text(&self) -> String {
        match self {
            Datum::Text(text) | Datum::TextEncoded(_, text) => text.clone(),
            Datum::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
            _ => String::new(),
        }
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Datum::Bool(true) | Datum::Int(1))
    }

    fn size(&self) -> usize {
        match self {
            Datum::Text(text) | Datum::TextEncoded(_, text) => text.len(),
            Datum::Bytes(bytes) => bytes.len(),
            Datum::Array(items) => items.iter().map(Datum::size).sum(),
            _ => 8,
        }
    }

    /// Parses a number, and keeps the text of one that cannot be parsed.
    pub(super) fn parsed<T: std::str::FromStr>(text: &str, make: impl FnOnce(T) -> Self) -> Self {
        text.parse().map_or_else(|_| Datum::Text(text.into()), make)
    }
}

#[derive(Default)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Datum>>,
    pub truncated: bool,
    pub(super) bytes: usize,
}

impl Rows {
    /// Adds a row unless that would exceed a limit. Returns whether more rows are wanted.
    pub(super) fn take<R: sqlx::Row>(
        &mut self,
        row: &R,
        limits: QueryLimits,
        read: impl Fn(usize) -> sqlx::Result<Datum>,
    ) -> sqlx::Result<bool> {
        if self.columns.is_empty() {
            self.name_columns(row.columns());
        }
        let row = (0..row.len()).map(read).collect::<sqlx::Result<Vec<_>>>()?;
        self.bytes += row.iter().map(Datum::size).sum::<usize>();
        self.truncated = self.rows.len() >= limits.max_rows || self.bytes > limits.max_bytes;
        self.rows.extend(Some(row).filter(|_| !self.truncated));
        Ok(!self.truncated)
    }

    pub(super) fn name_columns(&mut self, columns: &[impl sqlx::Column]) {
        self.columns = columns.iter().map(|column| column.name().into()).collect();
    }
}

/// What a database's error means here.
pub enum QueryErrorKind {
    UnknownColumn,
    NotAllowed,
    TimedOut,
    Other,
}
