//! Prepared statements on PostgreSQL that are safe behind a pooler in transaction mode.
//!
//! They are made with SQL's `PREPARE` and run with `EXECUTE`, so that a whole transaction is still one round trip.
//! sqlx would take a round trip for each statement, and number its statements, which a pooler then mixes up. Ours are
//! named after their text. A pooler can therefore only lead to a session that lacks one, and that is an error.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{
    Dialect,
    statement::{Statement, Template, Type},
};

/// A statement is prepared anew at this age. A plan that was made for an empty table reads all of it, and the server
/// would keep that plan until it next analyses the table.
const PLAN_LIFETIME: Duration = Duration::from_secs(1);
/// A connection sends plain SQL for the rest of a period in which it has found this many statements missing. Some
/// poolers discard them after each transaction, and each loss costs a round trip and a line in the server's log.
const LOSSES_PER_PERIOD: u32 = 16;
const PERIOD: Duration = Duration::from_secs(60);
const NO_SUCH_STATEMENT: &str = "26000";

/// What one connection believes its server's session to have prepared.
#[derive(Default)]
pub struct PreparedStatements {
    prepared_at: HashMap<String, Instant>,
    losses: u32,
    first_loss_at: Option<Instant>,
}

/// The text of a request, and the positions of the statements in it that only prepare others.
pub struct Script {
    pub sql: String,
    pub preparations: Vec<usize>,
}

impl PreparedStatements {
    /// Writes the statements as one request. Each must be a single statement if any is bound.
    pub fn script(&mut self, statements: &[Statement]) -> Script {
        if self.first_loss_at.take_if(|at| at.elapsed() >= PERIOD).is_some() {
            self.losses = 0;
        }
        let (mut sql, mut preparations, now) = (String::new(), Vec::new(), Instant::now());
        for (index, statement) in statements.iter().enumerate() {
            match statement {
                Statement::Bound(template, values) if self.losses < LOSSES_PER_PERIOD => {
                    if self.prepared_at.get(&template.name).is_none_or(|at| now - *at >= PLAN_LIFETIME) {
                        self.prepared_at.insert(template.name.clone(), now);
                        preparations.push(index + preparations.len());
                        sql.push_str(&preparation(template));
                    }
                    sql.extend(["EXECUTE ", &template.name]);
                    for (index, value) in values.iter().enumerate() {
                        sql.extend([if index == 0 { "(" } else { "," }, &value.literal(Dialect::Postgres)]);
                    }
                    sql.push(')');
                }
                _ => sql.push_str(&statement.to_sql(Dialect::Postgres)),
            }
            sql.push(';');
        }
        sql.pop();
        Script { sql, preparations }
    }

    /// Takes note of the error that a script ended with. Returns whether a new script would avoid it.
    pub fn recover_from(&mut self, error: &sqlx::Error, was_preparing: bool) -> bool {
        let Some(code) = error.as_database_error().and_then(|error| error.code()) else { return false };
        let losses = match &*code {
            _ if self.prepared_at.is_empty() => return false,
            NO_SUCH_STATEMENT => 1,
            // The role may not be allowed to use PL/pgSQL, or a proxy may not support these statements.
            _ if was_preparing && (code.starts_with("42") || code.starts_with("0A")) => LOSSES_PER_PERIOD,
            _ => return false,
        };
        self.prepared_at.clear();
        self.first_loss_at.get_or_insert_with(Instant::now);
        self.losses += losses;
        true
    }
}

/// Returns a statement that prepares the template, whether or not the session has it already.
fn preparation(template: &Template) -> String {
    let name = &template.name;
    let type_name = |each: &Type| match each {
        Type::Int => "bigint",
        Type::Bytes => "bytea",
        Type::Text => "text",
    };
    let types = template.types.iter().map(type_name).collect::<Vec<_>>().join(",");
    format!(
        "DO $do$ BEGIN BEGIN DEALLOCATE {name}; EXCEPTION WHEN invalid_sql_statement_name THEN NULL; END; \
         EXECUTE $sql$PREPARE {name}({types}) AS {}$sql$; END $do$;",
        template.with_placeholders('$')
    )
}
