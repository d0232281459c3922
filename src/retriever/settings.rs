//! What the user has said about a retriever, and about one question.

use std::collections::HashMap;

use serde::Deserialize;

#[derive(Default, Deserialize)]
pub struct Settings {
    /// Each with its visible columns, if not all are.
    pub tables: Option<Vec<(String, Option<Vec<String>>)>>,
    pub exclude: Vec<String>,
    pub row_filters: Vec<(String, String)>,
    pub schemas: Option<Vec<String>>,
    pub functions: Vec<String>,
    /// By `table` or `table.column`.
    pub descriptions: Vec<(String, String)>,
    pub relationships: Vec<Relationship>,
    /// `tables` comes from an entity model, which may be ahead of the database.
    pub from_model: bool,
    pub samples: usize,
    pub schema_budget: usize,

    pub max_retries: usize,
    pub max_rows: usize,
    pub max_bytes: usize,
    pub timeout: u64,

    pub prompt: Option<String>,
    pub instructions: Option<String>,
    pub examples: Vec<(String, String)>,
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
