//! How much a stored value resembles words of a question.

use std::collections::HashSet;

use crate::retriever::words::{folded, has_word, is_stop_word, stem};

/// Words that questions use to say what to compute, and so rarely to name a part of a value.
const QUERY_WORDS: &str = "about above after also among average before below best between both count different \
    distinct every fewer fewest first greater greatest highest larger largest last least less lowest maximum minimum \
    more name never number only order other over please same smallest some sort sorted tell them these they those top \
    total under unique used using whether without";
const MOST_WORDS: usize = 60;
const LONGEST_PHRASE: usize = 8;

pub struct Word {
    pub written: String,
    pub folded: String,
    /// Whether the word may be part of a value, since it is no common word and no name of the schema.
    pub is_distinctive: bool,
    /// Whether it is written as names are: not in lowercase, and not merely as the start of the question.
    looks_like_name: bool,
}

pub struct QuestionWords {
    pub words: Vec<Word>,
    /// Each run of words without its spaces, with the range of the words.
    phrases: Vec<(String, std::ops::Range<usize>)>,
}

#[derive(Clone)]
pub struct Resemblance {
    /// From 0 to 1. It is at least [`WHOLE`] if the question has the whole value.
    pub score: f64,
    /// The question's words that the value resembles.
    pub words: std::ops::Range<usize>,
}

pub const WHOLE: f64 = 0.75;
/// A value that shares only an ordinary word with the question scores less than this.
pub const LIKELY: f64 = 0.3;

fn split(text: &str) -> impl Iterator<Item = &str> {
    // A combining accent belongs to its letter.
    let is_separator = |c: char| !c.is_alphanumeric() && !unicode_normalization::char::is_combining_mark(c);
    text.split(is_separator).filter(|word| !word.is_empty())
}

/// Scores two spellings of one word or phrase: equal, inflected, or with a typing mistake.
fn spelling(asked: &str, stored: &str) -> f64 {
    let length = asked.len().min(stored.len());
    match asked.len().abs_diff(stored.len()) {
        0 if asked == stored => 1.0,
        _ if length < 3 || asked.as_bytes()[0] != stored.as_bytes()[0] => 0.0,
        // Numbers that differ are different things.
        _ if !asked.matches(char::is_numeric).eq(stored.matches(char::is_numeric)) => 0.0,
        0..=3 if stem(asked) == stem(stored) => 0.9,
        0..=3 if length >= 4 && asked.starts_with(stored) => 0.8,
        0..=2 if length >= 5 && strsim::osa_distance(asked, stored) <= 1 + length / 10 => 0.8,
        _ => 0.0,
    }
}

/// Whether `short` is made of the words' initials. It may have one letter more, as USA has for United States.
fn abbreviates<'a>(short: &str, words: impl Iterator<Item = &'a str>) -> bool {
    let initials: String = words.filter(|word| !is_stop_word(word)).filter_map(|word| word.chars().next()).collect();
    initials.len() >= 2 && short.strip_prefix(&initials).is_some_and(|rest| rest.len() <= 1)
}

/// Whether the words are written as one name, such as United States of America.
fn is_name(words: &[Word]) -> bool {
    let is_inner_of = |at: usize| at > 0 && at + 1 < words.len() && words[at].folded == "of";
    (0..words.len()).all(|at| words[at].looks_like_name || is_inner_of(at))
}

fn is_abbreviation(text: &str) -> bool {
    (2..=6).contains(&text.len()) && text.chars().all(|c| c.is_ascii_uppercase() || c == '.')
}

impl QuestionWords {
    /// `schema_words` are the stems in the names of tables and columns.
    pub fn new(text: &str, schema_words: &HashSet<String>) -> Self {
        let word = |(at, written): (usize, &str)| {
            let folded = folded(written);
            let stem = stem(&folded);
            let is_common = is_stop_word(&folded) || has_word(QUERY_WORDS, &folded);
            let is_distinctive = !is_common && !schema_words.contains(&stem);
            let looks_like_name = at > 0 && written.starts_with(|c: char| c.is_alphabetic() && !c.is_lowercase());
            Word { written: written.into(), folded, is_distinctive, looks_like_name }
        };
        let words: Vec<_> = split(text).take(MOST_WORDS).enumerate().map(word).collect();
        let count = words.len();
        let ranges =
            (0..count).flat_map(|start| (start + 1..=count.min(start + LONGEST_PHRASE)).map(move |end| start..end));
        let phrase =
            |range: std::ops::Range<usize>| (words[range.clone()].iter().map(|word| &*word.folded).collect(), range);
        Self { phrases: ranges.map(phrase).collect(), words }
    }

    pub fn resemblance(&self, value: &str) -> Option<Resemblance> {
        let folded = folded(value);
        let parts: Vec<_> = split(&folded).collect();
        let joined = parts.concat();
        let as_whole = |(phrase, range): &(String, std::ops::Range<usize>)| {
            let words = &self.words[range.clone()];
            let has_distinctive = || words.iter().any(|word| word.is_distinctive);
            let score = match spelling(phrase, &joined) {
                // A short or common word counts only as it is written, so that "in" does not find the code IN.
                1.0 if joined.len() < 3 || words.iter().all(|word| is_stop_word(&word.folded)) => {
                    f64::from(range.start > 0 && words[0].written == value && value.contains(char::is_uppercase))
                }
                1.0 => 1.0,
                0.0 if is_abbreviation(value) && is_name(words) => {
                    0.5 * f64::from(abbreviates(&joined, words.iter().map(|word| &*word.folded)))
                }
                0.0 if words.len() == 1 && is_abbreviation(&words[0].written) => {
                    0.5 * f64::from(abbreviates(phrase, parts.iter().copied()))
                }
                score => score * f64::from(has_distinctive()),
            };
            Resemblance { score, words: range.clone() }
        };
        let found = self.phrases.iter().map(as_whole).chain(self.as_part(&parts, &joined));
        found.filter(|found| found.score > 0.0).max_by(|a, b| a.score.total_cmp(&b.score))
    }

    /// Scores a value of which the question has only some words, such as a surname.
    fn as_part(&self, parts: &[&str], joined: &str) -> Option<Resemblance> {
        // Chinese, Japanese and Thai put no spaces between words.
        let has_no_spaces = joined.chars().all(|c| c > '\u{e00}') && joined.chars().count() > 1;
        let is_shared = |(_, word): &(usize, &Word)| {
            let least = if word.looks_like_name { 0.8 } else { 1.0 };
            let may_count = word.is_distinctive && word.folded.len() >= 3 && word.folded.contains(char::is_alphabetic);
            (may_count && parts.iter().any(|part| spelling(&word.folded, part) >= least))
                || (has_no_spaces && word.folded.contains(joined))
        };
        let shared: Vec<_> = self.words.iter().enumerate().filter(is_shared).collect();
        let words = shared.first()?.0..shared.last()?.0 + 1;
        let share = shared.iter().map(|(_, word)| word.folded.len()).sum::<usize>() as f64 / joined.len() as f64;
        let is_likely = has_no_spaces || shared.len() > 1 || shared[0].1.looks_like_name;
        Some(Resemblance {
            score: if is_likely { LIKELY + 0.4 * share.min(1.0) } else { LIKELY * share.min(0.9) },
            words,
        })
    }
}
