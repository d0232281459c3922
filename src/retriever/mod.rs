//! Answers questions from a relational database: catalogue, prompt, guard, execution.

mod catalogue;
mod description;
mod execute;
mod extract;
mod guard;
mod guarded;
mod inquiry;
mod prompt;
mod references;
mod server;
mod service;
mod settings;
mod syntax;
mod values;
mod vote;
mod words;

pub use execute::{Datum, Rows};
#[cfg(test)]
pub use extract::extract;
pub use inquiry::{Conclusion, Inquiry};
pub use service::Retriever;
pub use settings::Question;
