//! Workarounds for valid SQL that the parser does not know. The parser is given a token that it does know, or none, and
//! the original is what runs.

use sqlparser::{
    keywords::Keyword,
    tokenizer::{Token, Word},
};

use super::tokens::Tokens;
use crate::{database::Dialect, retriever::words::has_word};

/// Words that the parser takes for keywords of other databases, but that are ordinary names in the supported ones.
const ORDINARY: &str = "top open settings format sample start view pivot unpivot qualify prewhere cluster distribute \
                        sort global anti semi connect asof prior";
/// Words that are keywords only before a parenthesis.
const KEYWORDS_IN_CALLS: &str = "trim any some exists cube";
const MYSQL_UNITS: &str = "year_month day_hour day_minute day_second day_microsecond hour_minute hour_second \
                           hour_microsecond minute_second minute_microsecond second_microsecond";

fn is_l1_distance(tokens: &Tokens, start: usize) -> bool {
    tokens.get(start) == Some(&Token::Lt)
        && tokens.get(start + 1) == Some(&Token::Plus)
        && tokens.get(start + 2) == Some(&Token::Gt)
}

/// Returns the token that the parser gets in place of the one at `index`, or `None` to leave it out.
pub fn token_for_parser(tokens: &Tokens, index: usize) -> Option<Token> {
    let (token, is_sqlite, is_mysql) =
        (tokens.get(index)?, tokens.dialect == Dialect::Sqlite, tokens.dialect == Dialect::MySql);
    let [first, word, next] = [1, 0, -1].map(|back: isize| tokens.bare_word(index.wrapping_add_signed(-back)));
    let is_call = tokens.get(index + 1) == Some(&Token::LParen);
    let is_in = |words: &str| has_word(words, &word);
    let ends_frame = |back: usize| {
        let [before, word, next] =
            [back + 1, back, back.wrapping_sub(1)].map(|it| tokens.bare_word(index.wrapping_sub(it)));
        word == "exclude"
            && ["preceding", "following", "row"].contains(&&*before)
            && ["current", "group", "ties", "no"].contains(&&*next)
    };
    // In PostgreSQL, INTERVAL is a column unless it begins a literal or is the type of a cast.
    let is_interval_type = || {
        matches!(
            tokens.get(index + 1),
            Some(
                Token::SingleQuotedString(_)
                    | Token::EscapedStringLiteral(_)
                    | Token::DollarQuotedString(_)
                    | Token::Placeholder(_)
                    | Token::Number(..)
                    | Token::LParen
            )
        ) || tokens.get(index.wrapping_sub(1)) == Some(&Token::DoubleColon)
            || first == "as"
    };
    let keyword = |word| Some(Token::make_keyword(word));
    match (token, &*word) {
        (Token::Word(written), _)
            if is_in(ORDINARY)
                || tokens.is_field(index)
                || (word == "rollup" && !is_call && first != "with")
                || (is_in(KEYWORDS_IN_CALLS) && !is_call)
                || (is_in("localtime localtimestamp") && is_sqlite)
                || (word == "interval" && (is_sqlite || (!is_mysql && !is_interval_type()))) =>
        {
            Some(Token::Word(Word { keyword: Keyword::NoKeyword, ..written.clone() }))
        }
        _ if ends_frame(0) || ends_frame(1) || (ends_frame(2) && is_in("row others")) => None,
        // The tokenizer splits pgvector's `<+>` in three, of which the parser is shown the first.
        (Token::Plus, _) if is_l1_distance(tokens, index.wrapping_sub(1)) => None,
        (Token::Gt, _) if is_l1_distance(tokens, index.wrapping_sub(2)) => None,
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
