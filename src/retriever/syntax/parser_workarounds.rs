//! Workarounds for valid SQL that the parser does not know. The parser is given a token that it does know, or none, and
//! the original is what runs.

use sqlparser::{
    keywords::Keyword,
    tokenizer::{Token, Word},
};

use super::tokens::Tokens;
use crate::database::Dialect;

/// Words that the parser takes for keywords of other databases, but that are ordinary names in the supported ones.
const ORDINARY: &str = "top open settings format sample start view pivot unpivot qualify prewhere cluster distribute sort \
                        global anti semi connect asof prior";
const MYSQL_UNITS: &str = "year_month day_hour day_minute day_second day_microsecond hour_minute hour_second \
                           hour_microsecond minute_second minute_microsecond second_microsecond";

/// Returns the token that the parser gets in place of the one at `index`, or `None` to leave it out.
pub fn token_for_parser(tokens: &Tokens, index: usize) -> Option<Token> {
    let (token, is_sqlite, is_mysql) =
        (tokens.get(index)?, tokens.dialect == Dialect::Sqlite, tokens.dialect == Dialect::MySql);
    let [second, first, word, next] =
        [2, 1, 0, -1].map(|back: isize| tokens.bare_word(index.wrapping_add_signed(-back)));
    let is_call = tokens.get(index + 1) == Some(&Token::LParen);
    let is_in = |words: &str| words.split_whitespace().any(|known| known == word);
    let ends_frame = |word: &str, next: &str| word == "exclude" && ["current", "group", "ties", "no"].contains(&next);
    let keyword = |word| Some(Token::make_keyword(word));
    match (token, &*word) {
        (Token::Word(written), _)
            if is_in(ORDINARY)
                || tokens.is_field(index)
                || (word == "trim" && !is_call)
                || (word == "interval" && is_sqlite) =>
        {
            Some(Token::Word(Word { keyword: Keyword::NoKeyword, ..written.clone() }))
        }
        _ if ends_frame(&word, &next)
            || ends_frame(&first, &word)
            || (ends_frame(&second, &first) && is_in("row others")) =>
        {
            None
        }
        (_, "symmetric") if first == "between" => None,
        (_, "materialized") if is_sqlite && is_call => None,
        (_, "not") if is_sqlite && ["materialized", "glob"].contains(&&*next) => None,
        (_, "cross") if is_sqlite && next == "join" => None,
        (_, "sounds") if is_mysql && next == "like" => None,
        (_, "mod") if is_mysql && !is_call => Some(Token::Mod),
        (Token::ExclamationMark, _) if is_mysql => keyword("NOT"),
        _ if is_mysql && is_in(MYSQL_UNITS) => keyword("DAY"),
        _ => Some(token.clone()),
    }
}
