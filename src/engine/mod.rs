//! Turns a plan and a journal into the next actions. It uses no I/O, clock or Python.

mod asking;
mod audit;
mod call;
mod in_flight;
mod limits;
mod machine;
mod plan;
mod planner;
mod planners;
mod race_order;
mod rename_resolution;
mod reply;

pub use asking::timer_end;
pub use audit::Audit;
pub use call::{Ask, Call, CallKind, Fault, QuestionDraft, Reply, Timer};
pub use limits::{Limit, UnlimitedRounds};
pub use machine::Engine;
#[cfg(test)]
pub use plan::{AgentPolicy, Spec};
pub use plan::{Behaviour, Node, Plan};
pub use planner::{Progress, Recorder};
pub use reply::record_reply;
