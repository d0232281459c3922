//! Reads SQL text as tokens, parses them, and writes them back. It knows nothing of a database's tables.

mod filter;
mod parser;
mod parser_workarounds;
mod quoting;
mod tokens;
mod visit;

pub use filter::RowFilter;
pub use parser::parses;
pub use quoting::Quoting;
pub use tokens::{Tokens, is_clause_word, position, refuse};
pub use visit::{visit, visit_expressions};
