//! Turns a transaction's statements into requests, with the limits that let a server end it if this process freezes.

use std::time::Duration;

use crate::{
    database::{Dialect, Statement},
    store::deadline::Deadline,
};

/// Statements are sent together up to this size. It is less than one part of a large entry in hex.
const REQUEST_SIZE: usize = 1 << 20;
/// How long a write waits for a lock on PostgreSQL. MySQL's connections are opened with its shortest wait, a second.
const LOCK_WAIT: Duration = Duration::from_millis(500);
/// MySQL checks its waits once a second, so that one can last two.
const LONGEST_MYSQL_LOCK_WAIT: Duration = Duration::from_secs(2);

/// The statements of one round trip, and how long to wait for their answer.
pub struct Request {
    pub statements: Vec<Statement>,
    pub limit: Duration,
}

/// The requests of one try, and how many statements come before the caller's own.
pub struct Requests<'a> {
    pub skipped: usize,
    pub requests: Box<dyn Iterator<Item = Request> + Send + 'a>,
}

impl<'a> Requests<'a> {
    pub fn read(dialect: Dialect, sql: &str, deadline: Deadline) -> Self {
        let limit = deadline.for_bytes(sql.len());
        // PostgreSQL would let a query wait for a lock long after its client has given up, and the tries would pile up.
        let sql = match dialect {
            Dialect::Postgres => format!("SET LOCAL lock_timeout = {};{sql}", (limit * 2).as_millis()),
            Dialect::Sqlite | Dialect::MySql => sql.into(),
        };
        Self { skipped: 0, requests: Box::new(std::iter::once(Request { statements: vec![sql.into()], limit })) }
    }

    pub fn transaction(dialect: Dialect, statements: &'a [Statement], deadline: Deadline) -> Self {
        let size: usize = statements.iter().map(Statement::size).sum();
        let (mut before, after) = enclosing_statements(dialect, statements.len(), size, deadline);
        let (skipped, mut rest) = (before.len(), statements.iter().peekable());
        // A connection can recover from a missing prepared statement only in a transaction of one request.
        let needs_literals = dialect == Dialect::Postgres && size >= REQUEST_SIZE;
        let requests = std::iter::from_fn(move || {
            rest.peek()?;
            let (mut statements, mut request_size) = (std::mem::take(&mut before), 0);
            while let Some(statement) = rest.next_if(|_| request_size < REQUEST_SIZE) {
                request_size += statement.size();
                statements.push(if needs_literals {
                    statement.to_sql(dialect).into_owned().into()
                } else {
                    statement.clone()
                });
            }
            // The commit has to sync everything that was sent.
            let is_last = rest.peek().is_none();
            let limit = deadline.for_bytes(if is_last { size } else { request_size });
            statements.extend(after.filter(|_| is_last).map(Statement::from));
            Some(Request { statements, limit })
        });
        Self { skipped, requests: Box::new(requests) }
    }
}

/// Returns the statements that begin a transaction of `count` statements and `size` bytes, and those that end it.
fn enclosing_statements(
    dialect: Dialect,
    count: usize,
    size: usize,
    deadline: Deadline,
) -> (Vec<Statement>, Option<&'static str>) {
    let (begin, is_long) = (Statement::from(dialect.begin()), size >= REQUEST_SIZE);
    // The server waits longer than this process, so that a slow link leads to a longer deadline and not to an error.
    let idle = deadline.for_bytes(size.min(REQUEST_SIZE * 3)).mul_f32(1.25);
    // The try that went silent may only be slow, and still hold its locks. On MySQL it may also have been waiting for
    // someone else's, and a longer wait would then hold up the whole batch.
    let may_have_waited = dialect == Dialect::MySql && !is_long && deadline.for_bytes(0) / 2 <= LONGEST_MYSQL_LOCK_WAIT;
    let lock_wait = if deadline.is_first() || may_have_waited { LOCK_WAIT } else { idle };
    match dialect {
        // PostgreSQL needs its isolation level stated, even for one statement. It drops its locks at an error.
        Dialect::Postgres => {
            let locks = format!("SET LOCAL lock_timeout = {}", lock_wait.as_millis());
            let idle = is_long.then(|| format!("SET LOCAL idle_in_transaction_session_timeout = {}", idle.as_millis()));
            ([begin, locks.into()].into_iter().chain(idle.map(Into::into)).collect(), Some("COMMIT"))
        }
        _ if count == 1 && lock_wait == LOCK_WAIT => (Vec::new(), None),
        Dialect::Sqlite => (vec![begin], Some("COMMIT")),
        // MySQL keeps a transaction open after an error, so even a short one needs the limits.
        Dialect::MySql => {
            let [idle, lock_wait] = [idle, lock_wait].map(|time| time.as_secs_f64().ceil());
            let limits =
                format!("SET wait_timeout = {idle}, net_read_timeout = {idle}, innodb_lock_wait_timeout = {lock_wait}");
            let end = "COMMIT; SET wait_timeout = DEFAULT, net_read_timeout = DEFAULT, innodb_lock_wait_timeout = 1";
            (vec![limits.into(), begin], Some(end))
        }
    }
}
