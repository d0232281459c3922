//! A second check that does not use the parser, which is lenient and may read a query otherwise than the database: it
//! takes `SELECT secret LIKE FROM t` for a comparison with a column named FROM. Every token that the database could
//! take for a table or a function must be one that the walk has dealt with.

use sqlparser::tokenizer::Token;

use crate::{
    database::Dialect,
    error::Result,
    retriever::{
        syntax::{Tokens, refuse},
        words::has_word,
    },
};

/// Words that write, or read a table without FROM.
const FORBIDDEN: &str = "into table";
/// Words that tell of the session on some server.
const SESSION: &str = "current_user session_user system_user current_role current_schema current_catalog";
/// Words that can stand before a parenthesis without being a call, or are calls with a syntax of their own.
const SYNTAX: &str = "against all and any array as between binary bit by case cast ceil char character columns convert \
    cube datetime decimal distinct div double else escape except exists extract filter float floor for from glob group \
    having ilike in index intersect interval is join json_table key lateral like limit match materialized mod nchar \
    not numeric of offset on or over overlaps overlay partition position regexp rlike rollup row select sets some \
    substr substring then time timestamp to trim union unnest using values varchar varying when where xor zone";
/// The words that end a FROM clause. Each is reserved in every dialect, since ending the clause too early would hide
/// the tables after it.
const AFTER_FROM: &str = "where having limit union select";

#[derive(Clone, Copy, Default)]
struct Level {
    /// Whether this level holds a SELECT. Elsewhere FROM belongs to a function, as in `EXTRACT(year FROM day)`.
    is_select: bool,
    in_from: bool,
}

impl Tokens {
    fn unclear<T>(&self, index: usize) -> Result<T> {
        let near = self.get(index).map(Token::to_string).unwrap_or_default();
        refuse(format!("the query is ambiguous near {near:.60}; quote the names that are also keywords"))
    }

    pub fn check_words(&self) -> Result<()> {
        for index in 0..self.len() {
            let word = self.bare_word(index);
            let is_forbidden =
                has_word(FORBIDDEN, &word) || (has_word(SESSION, &word) && self.dialect != Dialect::Sqlite);
            if self.is_catalogue_type(index) || (is_forbidden && !self.is_field(index)) {
                let word = self.get(index).map(Token::to_string).unwrap_or_default();
                return refuse(format!(
                    "{word} is not allowed in a query; write a plain SELECT over the visible tables, and quote it if \
                     it is a name"
                ));
            }
        }
        Ok(())
    }

    /// Whether the token could be one of PostgreSQL's types that look names up in the system catalogues.
    fn is_catalogue_type(&self, index: usize) -> bool {
        let value = |index: usize| match self.get(index) {
            Some(Token::Word(word)) => word.value.to_lowercase(),
            _ => String::new(),
        };
        if self.dialect != Dialect::Postgres || !has_word(CATALOGUE_TYPES, &value(index)) {
            return false;
        }
        let [second, first] = [2, 1].map(|back| self.bare_word(index.wrapping_sub(back)));
        let begins_value =
            has_word(BEFORE_VALUE, &first) || (first == "by" && has_word("group order partition", &second));
        match (self.get(index.wrapping_sub(1)), self.get(index + 1)) {
            (Some(Token::DoubleColon), _) | (_, Some(Token::SingleQuotedString(_))) => true,
            (Some(Token::Period), _) => value(index.wrapping_sub(2)) == "pg_catalog",
            (Some(Token::Word(_)), Some(Token::RParen | Token::LBracket)) => !begins_value,
            _ => false,
        }
    }

    pub fn check_calls(&self) -> Result<()> {
        for index in (0..self.len()).filter(|index| self.get(index + 1) == Some(&Token::LParen)) {
            let before = self.get(index.wrapping_sub(1));
            let is_type_or_alias = before == Some(&Token::DoubleColon) || self.bare_word(index.wrapping_sub(1)) == "as";
            // ONLY is reserved in PostgreSQL, and could name a function elsewhere.
            let word = self.bare_word(index);
            let is_keyword = has_word(SYNTAX, &word) || (word == "only" && self.dialect == Dialect::Postgres);
            let is_syntax = is_keyword && before != Some(&Token::Period);
            if matches!(self.get(index), Some(Token::Word(_)))
                && !(self.is_checked(index) || is_type_or_alias || is_syntax)
            {
                return self.unclear(index);
            }
        }
        Ok(())
    }

    pub fn check_tables(&self) -> Result<()> {
        let (mut outer, mut level, mut expects_table) = (Vec::new(), Level::default(), false);
        for index in 0..self.len() {
            let [third, second, first, word, next] =
                [3, 2, 1, 0, -1].map(|back: isize| self.bare_word(index.wrapping_add_signed(-back)));
            let token = self.get(index);
            if std::mem::take(&mut expects_table) {
                if token == Some(&Token::LParen) {
                    let is_subquery =
                        ["select", "values"].contains(&&*next) || (next == "with" && self.begins_cte(index + 1));
                    outer.push(level);
                    (level, expects_table) = (Level { is_select: false, in_from: !is_subquery }, !is_subquery);
                    continue;
                }
                let is_prefix =
                    (word == "lateral" || word == "only") && self.dialect != Dialect::Sqlite && !self.is_checked(index);
                let is_function = ["unnest", "json_table"].contains(&&*word)
                    && self.get(index + 1) == Some(&Token::LParen)
                    && self.dialect != Dialect::Sqlite;
                // Where such a word is not reserved, it could be a table's name.
                expects_table = is_prefix
                    && (self.dialect == Dialect::Postgres
                        || (word == "lateral" && self.get(index + 1) == Some(&Token::LParen)));
                if !(expects_table || is_function || self.is_checked(index)) {
                    return self.unclear(index);
                }
                continue;
            }
            let is_name = first == "as" || self.get(index.wrapping_sub(1)) == Some(&Token::Period);
            match (token, &*word) {
                (Some(Token::LParen | Token::LBracket), _) => outer.push(std::mem::take(&mut level)),
                (Some(Token::RParen | Token::RBracket), _) => level = outer.pop().unwrap_or_default(),
                (Some(Token::Comma), _) => expects_table = level.in_from,
                (_, "from") if first == "distinct" && (second == "is" || (second == "not" && third == "is")) => {}
                (_, "from") if level.is_select => (level.in_from, expects_table) = (true, true),
                (_, "join" | "straight_join") => expects_table = level.in_from,
                (_, "in") => {
                    expects_table = self.dialect == Dialect::Sqlite && self.get(index + 1) != Some(&Token::LParen)
                }
                (_, "group" | "order") if next == "by" && first != "for" && !is_name => level.in_from = false,
                (_, "window") if self.bare_word(index + 2) == "as" && self.get(index + 3) == Some(&Token::LParen) => {
                    level.in_from = false
                }
                _ if has_word(AFTER_FROM, &word) && !is_name => level.in_from = false,
                _ => {}
            }
            level.is_select |= word == "select";
        }
        Ok(())
    }

    /// Whether the `with` at `index` begins a CTE. SQLite also lets a table be named `with`.
    fn begins_cte(&self, index: usize) -> bool {
        self.is_checked(index + 1 + usize::from(self.bare_word(index + 1) == "recursive"))
    }
}

/// Reserved words after which a name is a column or a table, and no type.
const BEFORE_VALUE: &str = "select distinct from join on where and or not when then else having";
const CATALOGUE_TYPES: &str = "regclass regproc regprocedure regrole regtype regnamespace regoper regoperator";
