//! Chooses the tables for a question when not all of them fit: by the words that they share with it, and by joins.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::{joins::Joins, schema::SchemaText};
use crate::retriever::{
    catalogue::{Catalogue, Table},
    words::{similarity, stems},
};

/// The weight of a word in a table's name, relative to one in a column's name or a comment.
const NAME_WEIGHT: f64 = 3.0;
/// The share of a table's score that is added to each table that it joins.
const SPREAD: f64 = 0.4;

#[derive(Clone)]
pub struct Selection {
    /// The tables whose definitions are shown, in the catalogue's order.
    pub shown: Vec<usize>,
    /// The other tables, the likeliest first.
    pub omitted: Vec<usize>,
}

impl Selection {
    /// Returns it with only those of `tables` shown.
    pub fn narrowed(&self, tables: &[usize]) -> Self {
        let (shown, dropped): (Vec<_>, _) = self.shown.iter().partition(|table| tables.contains(table));
        Self { shown, omitted: [dropped, self.omitted.clone()].concat() }
    }
}

fn vocabulary(table: &Table) -> HashMap<String, f64> {
    let texts =
        table.columns.iter().flat_map(|column| [&column.name, &column.comment, &column.values]).chain([&table.comment]);
    let mut weights: HashMap<_, _> = texts.flat_map(|text| stems(text)).map(|word| (word, 1.0)).collect();
    weights.extend(stems(&table.name).into_iter().map(|word| (word, NAME_WEIGHT)));
    weights
}

/// Scores each table by the words that it shares with `text`. Rare words count for more.
pub fn scores(catalogue: &Catalogue, text: &str) -> Vec<f64> {
    let vocabularies: Vec<_> = catalogue.tables.iter().map(vocabulary).collect();
    let mut scores = vec![0.0; vocabularies.len()];
    for asked in stems(text).into_iter().collect::<IndexSet<_>>().iter().take(200) {
        let best = |known: &HashMap<String, f64>| {
            known.iter().map(|(word, weight)| similarity(asked, word) * weight).fold(0.0, f64::max)
        };
        let fits: Vec<_> = vocabularies.iter().map(best).collect();
        let rarity = (1.0 + scores.len() as f64 / fits.iter().filter(|fit| **fit > 0.0).count().max(1) as f64).ln();
        scores.iter_mut().zip(fits).for_each(|(score, fit)| *score += fit * rarity);
    }
    scores
}

/// Returns all the tables, with those first that match the question or join one that does.
fn ranked(catalogue: &Catalogue, joins: &Joins, question: &str) -> Vec<usize> {
    let own = scores(catalogue, question);
    let spread = |scores: &[f64]| -> Vec<_> {
        let of_neighbours = |index: usize| joins.0[index].iter().map(|join| scores[join.to]).fold(0.0, f64::max);
        (0..own.len()).map(|index| own[index] + SPREAD * of_neighbours(index)).collect()
    };
    let scores = spread(&spread(&own));
    let mut ranked: Vec<_> = (0..own.len()).collect();
    ranked.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    ranked
}

impl SchemaText<'_> {
    /// Chooses tables whose text is within `budget` bytes, or else a single one. Those of `first` go before all others.
    /// With `is_closed`, no others are shown.
    pub fn select(&self, question: &str, first: &[usize], is_closed: bool, budget: usize) -> Selection {
        let all = 0..self.catalogue.tables.len();
        let sizes: Vec<_> = all.clone().map(|index| self.size(index)).collect();
        if !is_closed && sizes.iter().sum::<usize>() <= budget + 1 {
            return Selection { shown: all.collect(), omitted: Vec::new() };
        }
        let joins = Joins::of(self.catalogue);
        let ranked: IndexSet<_> = first.iter().copied().chain(ranked(self.catalogue, &joins, question)).collect();
        let (mut chosen, mut left) = (HashSet::new(), budget + 1);
        for &index in ranked.iter().filter(|index| !is_closed || first.contains(index)) {
            if chosen.contains(&index) || (sizes[index] > left && !chosen.is_empty()) {
                continue;
            }
            let path = joins.path(index, &chosen).filter(|_| !is_closed);
            let path = path.map(|path| path.iter().map(|join| join.from).collect::<Vec<_>>());
            let fits = |path: &Vec<usize>| path.iter().map(|&index| sizes[index]).sum::<usize>() <= left;
            for index in path.filter(fits).unwrap_or(vec![index]) {
                chosen.insert(index);
                left = left.saturating_sub(sizes[index]);
            }
        }
        let (mut shown, omitted): (Vec<_>, _) = ranked.into_iter().partition(|index| chosen.contains(index));
        shown.sort();
        Selection { shown, omitted }
    }
}
