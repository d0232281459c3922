//! Parses a query's tokens into a syntax tree.

use sqlparser::{
    ast::Statement,
    parser::{Parser, ParserError},
    tokenizer::{Location, Span, Token, TokenWithSpan},
};

use super::{
    parser_workarounds::token_for_parser,
    quoting::Quoting,
    tokens::{MAX_PARENTHESES, Tokens, grammar, refuse},
};
use crate::{database::Dialect, error::Result};

pub fn parses(dialect: Dialect, sql: &str) -> bool {
    Quoting::possible(dialect)
        .any(|quoting| Tokens::read(dialect, quoting, sql).is_ok_and(|tokens| tokens.statement().is_ok()))
}

pub fn syntax_error(error: &ParserError) -> String {
    let text = error.to_string();
    let cause = text.trim_start_matches("sql parser error: ").split(" at Line: ").next().unwrap_or_default();
    format!("syntax error: {cause:.300}")
}

impl Tokens {
    pub fn parser(&self) -> Parser<'static> {
        let span = |index: usize| Span::new(Location::new(1, index as u64 + 1), Location::new(1, index as u64 + 2));
        let shown =
            (0..self.len()).filter_map(|index| Some(TokenWithSpan::new(token_for_parser(self, index)?, span(index))));
        // The parser grows the stack when less than this is left, and one nested join can need more than its default.
        recursive::set_minimum_stack_size(1 << 20);
        let parser = Parser::new(grammar(self.dialect)).with_recursion_limit(4 * MAX_PARENTHESES);
        parser.with_tokens_with_locations(shown.collect())
    }

    /// Parses the tokens, which must make exactly one statement.
    pub fn statement(&self) -> Result<Statement> {
        if self.get(0).is_none() || (0..self.len()).any(|index| self.get(index) == Some(&Token::SemiColon)) {
            return refuse("exactly one statement must be given; write a single SELECT");
        }
        let mut parser = self.parser();
        let statement =
            parser.parse_statement().and_then(|statement| parser.expect_token(&Token::EOF).map(|_| statement));
        statement.or_else(|error| refuse(syntax_error(&error)))
    }
}
