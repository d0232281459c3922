//! Reaching SQLite, PostgreSQL and MySQL: addresses, connections and the little that differs in their SQL.

mod address;
mod connection;
mod dialect;
mod failure;
mod mysql;
mod notifications;
mod open;
mod parameters;
mod pool;
mod postgres;
mod prepared;
mod sqlite;
mod statement;
mod tls;
mod url;

pub use address::Address;
pub use connection::{BUSY_TIMEOUT, Column, Connection, Output, Row};
pub use dialect::Dialect;
pub use failure::Cause;
pub use notifications::Notifications;
pub use pool::{Checkout, Pool};
pub use statement::{Statement, Template, Type, Value};
