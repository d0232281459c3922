//! Perdure's core. `docs/architecture.md` explains the layers.

pub mod sqlite;
pub mod value;

#[cfg(feature = "python")]
mod bindings;
