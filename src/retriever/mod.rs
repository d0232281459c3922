//! Answers questions from a relational database: catalogue, prompt, guard, execution.

mod catalogue;
mod execute;
mod extract;
mod guard;
mod inquiry;
mod service;
mod settings;
mod syntax;

pub use execute::{Datum, Rows};
pub use extract::{Extracted, extract};
pub use inquiry::{AttemptOutcome, Inquiry};
pub use service::Retriever;
pub use settings::{Param, Params, Settings};
