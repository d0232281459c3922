//! Plan and journal in, next actions out. No I/O, clock or Python.

mod asking;
mod audit;
mod call;
mod fitting;
mod flights;
mod machine;
mod plan;
mod planner;
mod planners;
mod reply;

pub use audit::Audit;
pub use call::{Ask, Call, Draft, Fault, Reply, Task};
pub use machine::Engine;
pub use plan::{AgentPolicy, Behaviour, Node, Plan, Spec};
pub use planner::{Progress, Recorder};
pub use reply::record_reply;
