//! Perdure's core. `docs/architecture.md` explains the layers.

pub mod value;

#[cfg(feature = "python")]
mod bindings;
