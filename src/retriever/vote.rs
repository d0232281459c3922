//! Chooses among the results of several queries for one question.

use super::execute::{Datum, Rows};

/// A result in a form that is equal for queries that agree. Column names, the order of the columns and the types of
/// numbers do not count. `None` stands for the reply that the data cannot answer.
pub struct Ballot(Option<Vec<Vec<String>>>);

fn comparable(datum: &Datum) -> String {
    let number = match datum {
        Datum::Int(whole) => return whole.to_string(),
        Datum::Float(number) => Some(*number),
        Datum::TextEncoded("decimal", text) => text.parse().ok(),
        _ => None,
    };
    match number {
        Some(number) if number.fract() == 0.0 => format!("{number:.0}"),
        // Sums of floating-point numbers differ in their last digits with the order of the rows.
        Some(number) => format!("{number:.9e}"),
        None => format!("{datum:?}"),
    }
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

impl Ballot {
    pub fn new(rows: Option<&Rows>) -> Self {
        Self(rows.map(|found| found.rows.iter().map(|row| sorted(row.iter().map(comparable))).collect()))
    }

    /// Whether it holds more than the NULL or the zero that an aggregate gives over no rows.
    fn has_data(&self) -> bool {
        self.0.iter().flatten().flatten().any(|value| value != "Null" && value != "0")
    }
}

/// Returns the index of the winner, and how many ballots have its rows in its order. Among results that as many agree
/// on, one with data wins, and then the earliest.
pub fn count(ballots: &[Ballot]) -> Option<(usize, usize)> {
    let unordered: Vec<_> = ballots.iter().map(|ballot| ballot.0.as_ref().map(sorted)).collect();
    let exact = |index: usize| ballots.iter().filter(|other| other.0 == ballots[index].0).count();
    let standing = |&index: &usize| {
        let agreeing = unordered.iter().filter(|other| **other == unordered[index]).count();
        (agreeing, ballots[index].has_data(), ballots[index].0.is_some(), exact(index))
    };
    (0..ballots.len()).rev().max_by_key(standing).map(|winner| (winner, exact(winner)))
}
