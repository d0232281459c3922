//! The `perdure._core` extension module. Rust's threads never run the user's code: they post letters to a
//! [`port::Port`], and a Python thread or event loop picks them up.

mod descriptor;
mod errors;
mod foreign;
mod guest;
mod job;
mod ledger;
mod lending;
mod model;
mod news;
mod port;
mod retriever;
mod snapshot;
mod testing;
mod ticket;
mod value;
mod wakeup;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    value::register(module)?;
    model::register(module)?;
    module.add_class::<port::PyPort>()?;
    module.add_class::<job::Job>()?;
    module.add_class::<foreign::Request>()?;
    module.add_class::<ledger::PyPlan>()?;
    module.add_class::<ledger::PyLedger>()?;
    module.add_class::<ledger::PyAction>()?;
    module.add_class::<guest::Guest>()?;
    module.add_class::<guest::WriteLock>()?;
    module.add_class::<retriever::PyRetriever>()?;
    module.add_class::<retriever::PyInquiry>()?;
    module.add_class::<ticket::PyReply>()?;
    module.add_class::<snapshot::Snapshot>()?;
    module.add_class::<snapshot::PyScope>()?;
    module.add_class::<ticket::PyTicket>()?;
    module.add_class::<ticket::ReplyBatch>()?;
    module.add_function(wrap_pyfunction!(testing::set_clock, module)?)?;
    module.add_function(wrap_pyfunction!(testing::advance_clock, module)?)?;
    module.add_function(wrap_pyfunction!(wakeup::close_gate, module)?)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
