//! The first layer of protection: what the syntax tree allows, and the query that runs in its place.
//!
//! A restricted table is replaced by a subquery over its visible rows and columns, so `*`, whole-row references and
//! natural joins cannot reach the rest, and a hidden column is as unknown to the database as an invented one. What
//! runs is written anew from the parser's own tokens, so the database cannot split the text in another way.

mod crosscheck;
mod expressions;
mod functions;
mod grouping;
mod leakproof;
mod pushdown;
mod quotes;
mod reads;
mod rewrite;
mod scope;
mod search;
mod state;
mod walk;

use sqlparser::ast::Statement;

use super::{
    catalogue::Catalogue,
    execute::ReadPermissions,
    settings::Params,
    syntax::{Tokens, refuse, visit},
};
use crate::{
    database::Dialect,
    error::{Error, Result},
};

pub struct Checked {
    pub sql: String,
    pub permissions: ReadPermissions,
    tokens: Tokens,
}

impl Checked {
    pub fn restore_names(&self, columns: &mut [String]) {
        columns.iter_mut().filter(|name| name.contains('(')).for_each(|name| *name = self.tokens.original_name(name));
        columns.iter_mut().for_each(|name| *name = name.replace(reads::BOOLEAN_PREFIX, ""));
    }
}

pub fn check(catalogue: &Catalogue, functions: &[String], sql: &str, params: &Params) -> Result<Checked> {
    let mut tokens = Tokens::read(catalogue.dialect, catalogue.quoting, sql)?;
    let Statement::Query(query) = &tokens.statement()? else {
        return refuse("only a read-only query may run; write a SELECT");
    };
    tokens.check_words()?;
    let mut walk = walk::Walk::new(catalogue, functions, params, &mut tokens);
    visit(query, &mut walk)?;
    let (permissions, mut reads) = walk.finish()?;
    rewrite::rewrite(query, catalogue, params, &mut tokens, &mut reads)?;
    reads.replace_restricted(catalogue, params, &mut tokens)?;
    tokens.check_tables().and(tokens.check_calls())?;
    if catalogue.dialect == Dialect::Sqlite {
        quotes::keep_strings(query, &mut tokens);
    }
    let unbound =
        |name: &str| Error::QueryRefused(format!("there is no value for :{name}; write the value into the query"));
    Ok(Checked { sql: tokens.write(params, unbound)?, permissions, tokens })
}
