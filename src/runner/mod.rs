//! The engine and a store together: executing the runs that this process owns, and acting on those that it does not.

mod acquire;
mod actions;
mod backoff;
mod commit_lock;
mod conversations;
mod executor;
mod forking;
mod host;
mod listing;
mod saving;
mod search;
mod signals;
mod store_client;
mod waiting;
mod worker;

pub use acquire::{Intent, NewRun};
pub use actions::Action;
pub use conversations::Participant;
pub use host::{ExecutionContext, Host, LifecycleEvent, SchemaMismatch, Stopper, Task};
pub use listing::Changed;
pub use store_client::{Journal, SHORT_RETRY_DEADLINE, StoreClient, retry};
pub use worker::{Limits, Worker};
