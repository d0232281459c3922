//! The `perdure._core` extension module. Rust's threads never run the user's code: they post messages to a
//! [`channel::Channel`], and a Python thread or event loop takes them.

mod action;
mod channel;
mod descriptor;
mod errors;
mod external_transaction;
mod fleet;
mod following;
mod host;
mod job;
mod lifecycle;
mod model;
mod plan;
mod python_backed_store;
mod question;
mod reply;
mod request;
mod retriever;
mod run_state;
mod scope;
mod socket_deadline;
mod step_transaction;
mod store_client;
mod task;
mod testing;
mod value;
mod wakeup;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    value::register(module)?;
    model::register(module)?;
    module.add_class::<channel::PyChannel>()?;
    module.add_class::<job::Job>()?;
    module.add_class::<request::Request>()?;
    module.add_class::<plan::PyPlan>()?;
    module.add_class::<store_client::PyStoreClient>()?;
    module.add_class::<action::PyAction>()?;
    module.add_class::<fleet::PySchedule>()?;
    module.add_class::<fleet::PyHealth>()?;
    module.add_class::<following::PyFollower>()?;
    module.add_class::<external_transaction::ExternalTransaction>()?;
    module.add_class::<external_transaction::PyJournal>()?;
    module.add_class::<step_transaction::PyStepTransaction>()?;
    module.add_class::<step_transaction::WriteLock>()?;
    module.add_class::<socket_deadline::SocketDeadline>()?;
    module.add_class::<retriever::PyRetriever>()?;
    module.add_class::<retriever::PyInquiry>()?;
    module.add_class::<reply::PyReply>()?;
    module.add_class::<run_state::RunState>()?;
    module.add_class::<scope::PyScope>()?;
    module.add_class::<task::PyTask>()?;
    module.add_class::<task::ReplyBatch>()?;
    module.add_function(wrap_pyfunction!(question::schema_problem, module)?)?;
    module.add_function(wrap_pyfunction!(question::is_same_person, module)?)?;
    module.add_function(wrap_pyfunction!(fleet::searchable, module)?)?;
    module.add_function(wrap_pyfunction!(fleet::now, module)?)?;
    module.add_function(wrap_pyfunction!(testing::set_clock, module)?)?;
    module.add_function(wrap_pyfunction!(testing::advance_clock, module)?)?;
    module.add_function(wrap_pyfunction!(wakeup::close_shutdown_barrier, module)?)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
