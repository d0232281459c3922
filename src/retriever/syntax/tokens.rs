//! A query as tokens without comments, and the text that they are written back to.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
};

use sqlparser::{
    ast::Ident,
    dialect::{self, MySqlDialect, PostgreSqlDialect, SQLiteDialect},
    keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS},
    tokenizer::{Span, Token, TokenWithSpan, Word},
};

use super::quoting::Quoting;
use crate::{
    database::Dialect,
    error::{Error, Result},
    retriever::settings::{Param, Params},
};

const MAX_BYTES: usize = 100_000;
/// The limits on tokens and parentheses also bound the depth of the tree, and so the stack.
const MAX_TOKENS: usize = 5_000;
pub const MAX_PARENTHESES: usize = 32;

pub struct Tokens {
    pub dialect: Dialect,
    quoting: Quoting,
    /// Each token, with whether space came before it.
    tokens: Vec<(Token, bool)>,
    replaced: HashMap<usize, String>,
    inserted: HashMap<usize, String>,
    /// Each replacement, with what it replaced.
    changes: Vec<(String, String)>,
    checked: HashSet<usize>,
}

pub fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::QueryRefused(reason.into()))
}

pub fn grammar(dialect: Dialect) -> &'static dyn dialect::Dialect {
    match dialect {
        Dialect::Sqlite => &SQLiteDialect {},
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::MySql => &MySqlDialect {},
    }
}

/// Returns the index of the token with this span. The parser is given spans that count tokens.
pub fn position(span: Span) -> usize {
    (span.start.column as usize).wrapping_sub(1)
}

/// Whether this word can begin a line of a query.
pub fn is_clause_word(word: &str) -> bool {
    let Token::Word(Word { keyword, .. }) = Token::make_keyword(word) else { return false };
    RESERVED_FOR_TABLE_ALIAS.contains(&keyword) || matches!(keyword, Keyword::AND | Keyword::OR | Keyword::FROM)
}

impl Tokens {
    pub fn read(dialect: Dialect, quoting: Quoting, sql: &str) -> Result<Self> {
        if sql.len() > MAX_BYTES || sql.contains('\0') {
            return refuse(format!("a query must be at most {MAX_BYTES} bytes, without NUL"));
        }
        if dialect == Dialect::MySql && (sql.contains("/*!") || sql.contains("/*M!")) {
            return refuse("executable comments are not allowed; remove them");
        }
        let all = quoting.tokenize(grammar(dialect), sql).or_else(|error| refuse(format!("syntax error: {error}")))?;
        let (mut tokens, mut is_spaced) = (Vec::<(Token, bool)>::new(), false);
        let (mut parentheses, mut brackets) = (0usize, 0usize);
        for TokenWithSpan { mut token, span } in all {
            match (&token, tokens.last_mut()) {
                // `0x1F` is a number, and `x'1F'` bytes.
                (Token::HexStringLiteral(digits), _)
                    if span.end.column == span.start.column + 2 + digits.len() as u64 =>
                {
                    token = Token::Number(format!("0x{digits}"), false);
                }
                (Token::Whitespace(_), _) => {
                    is_spaced = true;
                    continue;
                }
                // `:name` is a parameter, except within brackets, where the colon makes a slice.
                (Token::Word(word), Some((last @ Token::Colon, _))) if !is_spaced && brackets == 0 => {
                    *last = Token::Placeholder(format!(":{}", word.value));
                    if matches!(&tokens[..], [.., (Token::Word(word), _), _] if word.keyword == Keyword::IN) {
                        tokens.insert(tokens.len() - 1, (Token::LParen, true));
                        tokens.push((Token::RParen, false));
                    }
                    continue;
                }
                (Token::LParen, _) => parentheses += 1,
                (Token::RParen, _) => parentheses = parentheses.saturating_sub(1),
                (Token::LBracket, _) => brackets += 1,
                (Token::RBracket, _) => brackets = brackets.saturating_sub(1),
                _ => {}
            }
            if tokens.len() >= MAX_TOKENS || parentheses + brackets > MAX_PARENTHESES {
                return refuse(format!(
                    "a query can have {MAX_TOKENS} tokens, nested {MAX_PARENTHESES} deep; write a simpler one"
                ));
            }
            tokens.push((token, std::mem::take(&mut is_spaced)));
        }
        while tokens.pop_if(|(token, _)| *token == Token::SemiColon).is_some() {}
        let (replaced, inserted, changes, checked) = Default::default();
        let mut tokens = Self { dialect, quoting, tokens, replaced, inserted, changes, checked };
        tokens.expand_table_queries();
        Ok(tokens)
    }

    /// Writes each `TABLE name` as `SELECT * FROM name`, so that the name is checked like any other.
    fn expand_table_queries(&mut self) {
        for index in (0..self.len()).rev().filter(|index| self.is_table_query(*index)).collect::<Vec<_>>() {
            let select = [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")];
            self.tokens.splice(index..=index, select.map(|token| (token, true)));
        }
    }

    fn is_table_query(&self, index: usize) -> bool {
        if self.bare_word(index) != "table" {
            return false;
        }
        let mut end = index + 2 + usize::from(self.bare_word(index + 1) == "only");
        while self.get(end) == Some(&Token::Period) {
            end += 2;
        }
        let is_name = matches!(self.get(end - 1), Some(Token::Word(_)));
        end += usize::from(self.get(end) == Some(&Token::Mul));
        let is_one_of = |index: usize, words: &[&str]| words.contains(&&*self.bare_word(index));
        let before = index.wrapping_sub(1);
        is_name
            && (matches!(self.get(before), None | Some(Token::LParen | Token::RParen))
                || is_one_of(before, &["union", "intersect", "except", "all", "distinct"]))
            && (matches!(self.get(end), None | Some(Token::RParen))
                || is_one_of(end, &["union", "intersect", "except", "order", "limit", "offset", "fetch"]))
    }

    pub fn has_word(&self, wanted: &str) -> bool {
        self.words().any(|word| word.eq_ignore_ascii_case(wanted))
    }

    /// Returns the index of the parenthesis that closes the one at `index`, or else that of the last token.
    pub fn closing_parenthesis(&self, index: usize) -> usize {
        let mut depth = 0;
        let closes = |index: &usize| {
            depth += isize::from(self.get(*index) == Some(&Token::LParen));
            depth -= isize::from(self.get(*index) == Some(&Token::RParen));
            depth <= 0
        };
        (index..self.len()).find(closes).unwrap_or(self.len() - 1)
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.tokens
            .iter()
            .filter_map(|(token, _)| if let Token::Word(word) = token { Some(&*word.value) } else { None })
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn get(&self, index: usize) -> Option<&Token> {
        self.tokens.get(index).map(|(token, _)| token)
    }

    /// Returns the word at `index` in lowercase, or the empty string for anything but a word without quotes.
    pub fn bare_word(&self, index: usize) -> String {
        match self.get(index) {
            Some(Token::Word(word)) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
            _ => String::new(),
        }
    }

    /// Whether the token follows `name.`, and so is no keyword.
    pub fn is_field(&self, index: usize) -> bool {
        self.get(index.wrapping_sub(1)) == Some(&Token::Period)
            && matches!(self.get(index.wrapping_sub(2)), Some(Token::Word(_)))
    }

    /// Notes that the name has been checked, and may stay as it is.
    pub fn mark_checked(&mut self, parts: &[&Ident]) {
        self.checked.extend(parts.iter().map(|part| position(part.span)));
    }

    /// Notes that the token at `index` may stay as it is, if it is this keyword.
    pub fn mark_keyword(&mut self, index: usize, keyword: &str) {
        if self.bare_word(index) == keyword {
            self.checked.insert(index);
        }
    }

    pub fn is_replaced(&self, index: usize) -> bool {
        self.replaced.contains_key(&index)
    }

    pub fn is_checked(&self, index: usize) -> bool {
        self.checked.contains(&index)
    }

    /// Undoes the guard's replacements in a column name that the database derived from the query's text.
    pub fn original_name(&self, name: &str) -> String {
        let mut changes: Vec<_> = self.changes.iter().collect();
        changes.sort_by_key(|(new, _)| std::cmp::Reverse(new.len()));
        let name = changes.iter().fold(name.to_owned(), |name, (new, old)| name.replace(new, old));
        // The database may have cut the name short, inside a filter.
        name.split_once("(SELECT `")
            .filter(|_| name.len() > 200)
            .map_or(name.clone(), |(start, _)| format!("{start}..."))
    }

    /// Puts `text` in the place of a dotted name.
    pub fn replace(&mut self, parts: &[&Ident], text: String) -> Result<()> {
        let (first, last) = (position(parts[0].span), position(parts[parts.len() - 1].span));
        if last >= self.tokens.len() || last.checked_sub(first) != Some(2 * (parts.len() - 1)) {
            return refuse(format!("the name {} cannot be read; write it plainly", parts[0]));
        }
        self.replaced.extend((first..=last).map(|index| (index, String::new())));
        self.changes.push((text.clone(), parts.iter().map(|part| part.to_string()).collect::<Vec<_>>().join(".")));
        self.replaced.insert(first, text);
        self.mark_checked(parts);
        Ok(())
    }

    /// Puts `text` in the place of some tokens, which are not marked as checked by that.
    pub fn replace_range(&mut self, range: RangeInclusive<usize>, text: &str) {
        self.replaced.extend(range.clone().map(|index| (index, String::new())));
        self.replaced.insert(*range.start(), text.into());
    }

    /// Puts `text` in the place of each use of a column's name in quotes that has not been replaced yet.
    pub fn rename_quoted(&mut self, name: &str, text: &str) {
        for (index, (token, _)) in self.tokens.iter().enumerate() {
            if matches!(token, Token::Word(word) if word.quote_style.is_some() && word.value.eq_ignore_ascii_case(name))
                && !matches!(self.tokens.get(index + 1), Some((Token::Period, _)))
            {
                self.replaced.entry(index).or_insert_with(|| text.into());
            }
        }
    }

    pub fn insert_before(&mut self, span: Span, text: &str) {
        self.inserted.entry(position(span)).or_default().push_str(text);
    }

    /// The identifier as it is written back.
    pub fn name(&self, ident: &Ident) -> String {
        if ident.quote_style.is_some() { self.quoted(&ident.value) } else { ident.value.clone() }
    }

    /// Quotes a name. SQLite gets backticks, since it reads an unknown name in double quotes as a string.
    pub fn quoted(&self, name: &str) -> String {
        if self.dialect == Dialect::Postgres { Dialect::Postgres } else { Dialect::MySql }.identifier(name)
    }

    pub fn write(&self, params: &Params, unbound: impl Fn(&str) -> Error) -> Result<String> {
        let mut sql = String::new();
        for (index, (token, is_spaced)) in self.tokens.iter().enumerate() {
            let text = match (self.replaced.get(&index), token) {
                (Some(text), _) => text.clone(),
                (None, Token::Placeholder(name)) if name.starts_with(':') => {
                    let is_enclosed =
                        sql.ends_with('(') && matches!(self.tokens.get(index + 1), Some((Token::RParen, _)));
                    self.value(params.get(&name[1..]).ok_or_else(|| unbound(&name[1..]))?, is_enclosed)?
                }
                (None, _) => self.render(token)?,
            };
            let text = self.inserted.get(&index).map_or(String::new(), String::clone) + &text;
            let is_wordy = |c: char| c.is_alphanumeric() || !c.is_ascii() || "_$'\"`".contains(c);
            let follows_number = index > 0 && matches!(self.tokens[index - 1].0, Token::Number(..));
            // Neighbours must not run together into another token, or a comment.
            let would_merge = match (sql.chars().last(), text.chars().next()) {
                (Some('-'), Some('-')) | (Some('/'), Some('*')) | (Some('&'), Some('\'' | '"')) => true,
                (Some(last), Some(next)) => (is_wordy(last) || follows_number) && is_wordy(next),
                _ => false,
            };
            if (*is_spaced && !sql.is_empty() && !text.is_empty()) || would_merge {
                sql.push(' ');
            }
            sql += &text;
        }
        Ok(sql)
    }

    fn render(&self, token: &Token) -> Result<String> {
        let is_name = |word: &str| {
            !word.starts_with('$') && word.chars().all(|c| c.is_alphanumeric() || !c.is_ascii() || c == '_' || c == '$')
        };
        let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let symbols = if self.dialect == Dialect::Postgres { "+-*/%<>=!~&|^(),.:[]#@?" } else { "+-*/%<>=!~&|^(),." };
        Ok(match token {
            Token::Word(Word { value, quote_style: Some(_), .. }) => self.quoted(value),
            // MySQL would read `1e0from` as a number and a keyword.
            Token::Word(Word { value, .. }) if value.starts_with(|c: char| c.is_ascii_digit()) => self.quoted(value),
            Token::Word(Word { value, .. }) if is_name(value) => value.clone(),
            Token::Number(number, false)
                if number.parse::<f64>().is_ok() || number.strip_prefix("0x").is_some_and(is_hex) =>
            {
                number.clone()
            }
            Token::SingleQuotedString(text)
            | Token::DoubleQuotedString(text)
            | Token::NationalStringLiteral(text)
            | Token::EscapedStringLiteral(text)
            | Token::UnicodeStringLiteral(text) => self.string(text)?,
            Token::DollarQuotedString(quoted) if self.dialect == Dialect::Postgres => self.string(&quoted.value)?,
            Token::HexStringLiteral(digits) if is_hex(digits) => format!("X'{digits}'"),
            Token::SingleQuotedByteStringLiteral(digits) if is_hex(digits) => format!("B'{digits}'"),
            other => match other.to_string() {
                text if text.chars().all(|c| symbols.contains(c)) && !text.contains("--") && !text.contains("/*") => {
                    text
                }
                text => return refuse(format!("{text:.60} is not allowed in a query; use plain names and values")),
            },
        })
    }

    /// Writes a string literal. PostgreSQL reads this form the same under any setting, and MySQL is given the
    /// `sql_mode` that it is written for.
    fn string(&self, text: &str) -> Result<String> {
        if text.contains('\0') {
            return refuse("a string cannot hold NUL");
        }
        let quoted = format!("'{}'", text.replace('\'', "''"));
        Ok(match self.dialect {
            Dialect::Postgres if text.contains('\\') => format!("E{}", quoted.replace('\\', "\\\\")),
            Dialect::MySql if !self.quoting.no_backslash_escapes => quoted.replace('\\', "\\\\"),
            _ => quoted,
        })
    }

    /// Writes a value. A list gets parentheses, unless it is enclosed in them already.
    pub fn value(&self, param: &Param, is_enclosed: bool) -> Result<String> {
        Ok(match param {
            Param::Null => "NULL".into(),
            Param::Bool(value) => if *value { "TRUE" } else { "FALSE" }.into(),
            Param::Number(number) if number.parse::<f64>().is_ok() && !number.contains(['n', 'N']) => {
                format!("({number})")
            }
            Param::Number(number) => return Err(Error::InvalidArgument(format!("a parameter cannot be {number}"))),
            Param::Text(text) => {
                self.string(text).map_err(|_| Error::InvalidArgument("a parameter cannot hold NUL".into()))?
            }
            Param::Bytes(bytes) => self.dialect.bytes(bytes),
            Param::List(items) => {
                let items = items.iter().map(|item| self.value(item, false)).collect::<Result<Vec<_>>>()?;
                let list = if items.is_empty() { "NULL".into() } else { items.join(", ") };
                if is_enclosed { list } else { format!("({list})") }
            }
        })
    }
}
