//! A row filter: a condition that the user wrote, and so is trusted, with values that are not.

use sqlparser::tokenizer::Token;

use super::{parser::syntax_error, quoting::Quoting, tokens::Tokens};
use crate::{
    database::Dialect,
    error::{Error, Result},
    retriever::settings::{Param, Params},
};

pub struct RowFilter {
    table: String,
    tokens: Tokens,
}

impl RowFilter {
    /// Refuses a condition that no server of this dialect could read.
    pub fn check(dialect: Dialect, table: &str, condition: &str) -> Result<()> {
        let outcomes =
            Quoting::possible(dialect).map(|quoting| Self::parse(dialect, quoting, table, condition).map(drop));
        outcomes.reduce(|first, next| next.or(first)).unwrap_or(Ok(()))
    }

    pub fn parse(dialect: Dialect, quoting: Quoting, table: &str, condition: &str) -> Result<Self> {
        let invalid = |cause: String| {
            Error::InvalidArgument(format!(
                "the row filter of {table:?} is not a condition such as \"customer_id = :customer\": {cause}"
            ))
        };
        let tokens = Tokens::read(dialect, quoting, condition).map_err(|error| invalid(error.to_string()))?;
        let mut parser = tokens.parser();
        parser
            .parse_expr()
            .and_then(|_| parser.expect_token(&Token::EOF))
            .map_err(|error| invalid(syntax_error(&error)))?;
        Ok(Self { table: table.into(), tokens })
    }

    pub fn bound(&self, params: &Params) -> Result<String> {
        // MySQL would turn a text column into numbers to compare it with one, and 'acme' = 0.
        fn as_text(param: &Param) -> Param {
            match param {
                Param::Number(number) => Param::Text(number.clone()),
                Param::Bool(value) => Param::Text(u8::from(*value).to_string()),
                Param::List(items) => Param::List(items.iter().map(as_text).collect()),
                other => other.clone(),
            }
        }
        let for_mysql = || params.iter().map(|(name, param)| (name.clone(), as_text(param))).collect();
        let params = if self.tokens.dialect == Dialect::MySql { &for_mysql() } else { params };
        self.tokens.write(params, |name| {
            let table = &self.table;
            Error::InvalidArgument(format!("the row filter of {table:?} needs :{name}; pass params={{{name:?}: ...}}"))
        })
    }

    /// Returns the condition with NULL for each parameter, for checking that the database knows its names.
    pub fn unbound(&self) -> Result<String> {
        let names = (0..self.tokens.len()).filter_map(|index| match self.tokens.get(index)? {
            Token::Placeholder(name) => Some((name.get(1..)?.to_owned(), Param::Null)),
            _ => None,
        });
        self.bound(&names.collect())
    }

    /// Returns the condition's words, which include all the tables and columns that it reads.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.tokens.words()
    }
}
