//! A row filter: a condition that the user wrote, and so is trusted, with values that are not.

use sqlparser::tokenizer::Token;

use super::tokens::{Tokens, syntax_error};
use crate::{
    database::Dialect,
    error::{Error, Result},
    retriever::Params,
};

pub struct Filter {
    table: String,
    tokens: Tokens,
}

impl Filter {
    pub fn parse(dialect: Dialect, table: &str, condition: &str) -> Result<Self> {
        let invalid = |cause: String| {
            Error::InvalidArgument(format!(
                "the row filter of {table:?} is not a condition such as \"customer_id = :customer\": {cause}"
            ))
        };
        let tokens = Tokens::read(dialect, condition).map_err(|error| invalid(error.to_string()))?;
        let mut parser = tokens.parser();
        parser
            .parse_expr()
            .and_then(|_| parser.expect_token(&Token::EOF))
            .map_err(|error| invalid(syntax_error(&error)))?;
        Ok(Self { table: table.into(), tokens })
    }

    pub fn bound(&self, params: &Params) -> Result<String> {
        self.tokens.write(params, |name| {
            let table = &self.table;
            Error::InvalidArgument(format!("the row filter of {table:?} needs :{name}; pass params={{{name:?}: ...}}"))
        })
    }

    /// Among them are all the tables and columns that it reads.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.tokens.words()
    }
}
