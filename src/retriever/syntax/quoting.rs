//! Server settings that change what quotes and backslashes mean. SQL is read as the server itself would read it.

use sqlparser::{
    dialect::{Dialect as Grammar, MySqlDialect, PostgreSqlDialect},
    tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError, Word},
};

use crate::database::Dialect;

#[derive(Clone, Copy, Default)]
pub struct Quoting {
    /// MySQL's `NO_BACKSLASH_ESCAPES`: a backslash in a string is itself.
    pub no_backslash_escapes: bool,
    /// MySQL's `ANSI_QUOTES`: double quotes hold a name.
    pub ansi_quotes: bool,
    /// PostgreSQL's `standard_conforming_strings = off`: a backslash is an escape in any string.
    pub nonconforming_strings: bool,
}

impl Quoting {
    /// The settings under which a string may end in different places, for SQL whose server is not known yet.
    pub fn possible(dialect: Dialect) -> impl Iterator<Item = Self> {
        let other = (dialect == Dialect::MySql).then(|| Self { no_backslash_escapes: true, ..Self::default() });
        [Self::default()].into_iter().chain(other)
    }

    pub fn of_sql_mode(mode: &str) -> Self {
        let has = |flag| mode.split(',').any(|part| part == flag);
        Self { no_backslash_escapes: has("NO_BACKSLASH_ESCAPES"), ansi_quotes: has("ANSI_QUOTES"), ..Self::default() }
    }

    /// What a model must be told, since it will assume the database's defaults.
    pub fn remark(self) -> &'static str {
        match self {
            Self { no_backslash_escapes: true, .. } => " (sql_mode NO_BACKSLASH_ESCAPES)",
            Self { nonconforming_strings: true, .. } => " (standard_conforming_strings off)",
            _ => "",
        }
    }

    /// Splits SQL into tokens. `sql` must not hold NUL, which stands in for a backslash that the tokenizer is not to
    /// see.
    pub fn tokenize(self, grammar: &dyn Grammar, sql: &str) -> Result<Vec<TokenWithSpan>, TokenizerError> {
        let sql = if self.no_backslash_escapes { sql.replace('\\', "\0") } else { sql.into() };
        let mut tokens = Tokenizer::new(grammar, &sql).tokenize_with_location()?;
        let has_false_escapes = grammar.is::<MySqlDialect>() && !sql.contains(['\x07', '\x0c']);
        for TokenWithSpan { token, .. } in &mut tokens {
            if let Token::SingleQuotedString(text)
            | Token::DoubleQuotedString(text)
            | Token::NationalStringLiteral(text)
            | Token::Word(Word { value: text, .. }) = token
                && self.no_backslash_escapes
            {
                *text = text.replace('\0', "\\");
            }
            // The tokenizer reads `\a` and `\f` as C does, but to MySQL they are plain letters.
            if has_false_escapes && let Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) = token {
                *text = text.replace('\x07', "a").replace('\x0c', "f");
            }
            match token {
                Token::DoubleQuotedString(name) if self.ansi_quotes => *token = Token::make_word(name, Some('`')),
                Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) if self.nonconforming_strings => {
                    let escaped = format!("E'{}'", text.replace('\'', "''"));
                    if let [Token::EscapedStringLiteral(meant)] =
                        &Tokenizer::new(&PostgreSqlDialect {}, &escaped).tokenize()?[..]
                    {
                        meant.clone_into(text);
                    }
                }
                _ => {}
            }
        }
        Ok(tokens)
    }
}
