//! The user's settings for a retriever, and the parameters of one question.

use std::collections::HashMap;

use serde::Deserialize;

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
