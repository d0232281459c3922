//! The engine and a store together: owning runs, and acting on them from outside.

mod acquire;
mod conversations;
mod forking;
mod host;
mod ledger;
mod listing;
mod outside;
mod owner;
mod saving;
mod search;
mod shelf;
mod signals;
mod turn;
mod waiting;
mod worker;

pub use acquire::{Intent, NewRun};
pub use conversations::Participant;
pub use host::{Host, Misfit, News, Stopper, Tenure, Ticket};
pub use ledger::{BRIEFLY, Journal, Ledger, persist};
pub use listing::Changed;
pub use outside::Action;
pub use worker::{Limits, Worker};
