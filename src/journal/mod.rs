//! A run is an append-only list of entries. Everything known about it is a fold over them.

mod branches;
mod entry;
mod events;
mod history;
mod keyring;
mod name;
mod questions;
mod record;
mod scope;
mod state;
mod status;
mod steps;
mod stored;
mod text;

pub use branches::{Branches, Inconsistent};
pub use entry::{Entry, Nonce, Unreadable};
pub use events::EventQueues;
pub use history::{Checkpoint, HistoryEvent, HistoryEventKind};
pub use keyring::Keyring;
pub use name::Name;
pub use questions::{Asked, Questions, Resolution};
pub use record::*;
pub use scope::Scope;
pub use state::{State, Undo};
pub use status::{Owner, Status, Summary};
pub use steps::{Round, Step, Steps};
pub use stored::Stored;
pub use text::{MAX_INDEXED_BYTES, check_labels, check_text, is_indexable};
