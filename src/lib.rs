//! Perdure's core. `docs/architecture.md` explains the layers.

pub mod caller_runs;
pub mod database;
pub mod engine;
pub mod error;
pub mod journal;
pub mod model;
pub mod process;
pub mod retriever;
pub mod runner;
pub mod sqlite;
pub mod store;
pub mod value;
pub mod world;

#[cfg(feature = "python")]
mod bindings;
#[cfg(test)]
mod layers;
#[cfg(test)]
mod simulation;
