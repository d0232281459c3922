//! The engine and a store together: executing the runs that this process owns, and acting on those that it does not.

mod acquire;
mod actions;
mod announcing;
mod backoff;
mod cache;
mod commit_lock;
mod conversations;
mod executor;
mod forking;
mod host;
mod journal;
mod leases;
mod listing;
mod on_demand;
mod polling;
mod reading;
mod retries;
mod saving;
mod search;
mod signals;
mod store_client;
mod suspects;
mod waiting;
mod weights;
mod worker;

pub use acquire::{Intent, NewRun};
pub use actions::{Action, Proposal};
pub use commit_lock::{Grant, STORE_WAIT};
pub use conversations::Participant;
pub use host::{ExecutionContext, Host, LifecycleEvent, SchemaMismatch, Stopper, Task};
pub use journal::Journal;
pub use listing::Changed;
pub use retries::{SHORT_RETRY_DEADLINE, retry};
pub use store_client::StoreClient;
pub use weights::Thresholds;
pub use worker::{Limits, Worker};
