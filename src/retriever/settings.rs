//! The user's settings for a retriever, and one question with its parameters.

use std::{collections::HashMap, time::Duration};

use serde::Deserialize;

/// The model is shown this many of the earlier questions.
const MOST_RECALLED: usize = 5;

#[derive(Default, Deserialize)]
pub struct Settings {
    /// The visible tables, each with its visible columns if not all of them are visible.
    pub tables: Option<Vec<(String, Option<Vec<String>>)>>,
    pub exclude: Vec<String>,
    pub row_filters: Vec<(String, String)>,
    pub schemas: Option<Vec<String>>,
    pub functions: Vec<String>,
    /// The descriptions, by `table` or `table.column`.
    pub descriptions: Vec<(String, String)>,
    pub relationships: Vec<Relationship>,
    /// Whether `tables` comes from an entity model, which may name tables and columns that the database does not have
    /// yet.
    pub from_model: bool,
    pub samples: usize,
    pub match_values: bool,
    pub schema_budget: usize,

    pub candidates: usize,
    pub max_retries: usize,
    pub max_rows: usize,
    pub max_bytes: usize,
    pub timeout: u64,

    pub prompt: Option<String>,
    pub instructions: Option<String>,
    pub examples: Vec<(String, String)>,
}

impl Settings {
    /// The schemas that `schemas` and `tables` name.
    pub fn named_schemas(&self) -> impl Iterator<Item = &str> {
        let in_tables = self.tables.iter().flatten().filter_map(|(name, _)| Some(name.split_once('.')?.0));
        self.schemas.iter().flatten().map(String::as_str).chain(in_tables)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout)
    }
}

#[derive(Deserialize)]
pub struct Question {
    pub text: String,
    /// The earlier questions with their queries, oldest first.
    pub history: Vec<(String, String)>,
    /// The tables that the user's `select_tables` chose, the best first.
    pub tables: Option<Vec<String>>,
}

impl Question {
    pub fn recent(&self) -> &[(String, String)] {
        &self.history[self.history.len().saturating_sub(MOST_RECALLED)..]
    }

    /// Returns the question with the one before it, since a follow-up may have few words of its own.
    pub fn in_context(&self) -> String {
        format!("{} {}", self.text, self.history.last().map_or("", |(question, _)| question))
    }
}

#[derive(Deserialize)]
pub struct Relationship {
    pub table: String,
    pub columns: Vec<String>,
    pub target: String,
    pub target_columns: Vec<String>,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "kind", content = "value", rename_all = "snake_case")]
pub enum Param {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Param>),
}

pub type Params = HashMap<String, Param>;
