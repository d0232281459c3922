//! Chooses the tables for a question when not all of them fit: by the words that they share with it, and by joins.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{
    schema::{Catalogue, Table},
    text::Samples,
};

const STOP_WORDS: &str = "a all an and any are as at be by did do does each find for from give has have how in is it list many \
                       me most much not of on or return show than that the their there this to was were what when where \
                       which who whose with";
/// The weight of a word in a table's name, relative to one in a column's name or a comment.
const NAME_WEIGHT: f64 = 3.0;
/// The share of a table's score that is added to each table that it joins.
const SPREAD: f64 = 0.4;
const LONGEST_PATH: usize = 3;

fn stem(word: &str) -> String {
    let endings =
        [("ies", "y"), ("sses", "ss"), ("ss", "ss"), ("ches", "ch"), ("xes", "x"), ("ing", ""), ("ed", ""), ("s", "")];
    let cut = endings
        .iter()
        .find_map(|(ending, with)| Some(word.strip_suffix(ending).filter(|stem| stem.len() > 1)?.to_owned() + with));
    let word = cut.as_deref().unwrap_or(word);
    word.strip_suffix('e').filter(|stem| stem.len() > 2).unwrap_or(word).into()
}

/// Splits text into stemmed words, also at snake_case and camelCase boundaries.
fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for character in text.chars() {
        if previous.is_lowercase() && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(character.to_lowercase());
        previous = character;
    }
    let words = spaced.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 1);
    words.filter(|word| !STOP_WORDS.split(' ').any(|stop_word| stop_word == *word)).map(stem).collect()
}

/// Scores how well two words match. Partial matches count, since names run words together, as in `countrylanguage`, and
/// questions inflect them.
fn similarity(asked: &str, known: &str) -> f64 {
    match (asked.len().min(known.len()), asked == known) {
        (_, true) => 1.0,
        (4.., _) if known.contains(asked) || asked.starts_with(known) => 0.6,
        _ => 0.0,
    }
}

fn vocabulary(table: &Table) -> HashMap<String, f64> {
    let texts =
        table.columns.iter().flat_map(|column| [&column.name, &column.comment, &column.values]).chain([&table.comment]);
    let mut weights: HashMap<_, _> = texts.flat_map(|text| words(text)).map(|word| (word, 1.0)).collect();
    weights.extend(words(&table.name).into_iter().map(|word| (word, NAME_WEIGHT)));
    weights
}

impl Catalogue {
    /// Lists the tables that each table joins: by foreign keys, or else by a column that is named like another table's
    /// key.
    fn neighbours(&self) -> Vec<Vec<usize>> {
        let mut keys = HashMap::<_, Vec<_>>::new();
        for (index, table) in self.tables.iter().enumerate() {
            let implied = [table.name.clone(), stem(&table.name), table.name.trim_end_matches('s').into()]
                .map(|name| name + "_id");
            let own = table.primary_key.iter().filter(|key| table.primary_key.len() == 1 && key.len() > 4).cloned();
            let names: HashSet<_> = own.chain(implied).map(|key| key.to_lowercase()).collect();
            names.into_iter().for_each(|key| keys.entry(key).or_default().push(index));
        }
        let mut neighbours = vec![Vec::new(); self.tables.len()];
        for (index, table) in self.tables.iter().enumerate() {
            let declared = table.references.iter().filter_map(|key| self.find(&key.target));
            let columns = table.columns.iter().filter(|_| table.references.is_empty());
            let implied =
                columns.filter_map(|column| keys.get(&column.name.to_lowercase()).filter(|tables| tables.len() == 1));
            for other in declared.chain(implied.map(|tables| tables[0])).filter(|other| *other != index) {
                neighbours[index].push(other);
                neighbours[other].push(index);
            }
        }
        neighbours
    }

    fn scores(&self, question: &str) -> Vec<f64> {
        let vocabularies: Vec<_> = self.tables.iter().map(vocabulary).collect();
        let mut scores = vec![0.0; self.tables.len()];
        for asked in words(question).into_iter().collect::<indexmap::IndexSet<_>>().iter().take(200) {
            let best = |known: &HashMap<String, f64>| {
                known.iter().map(|(word, weight)| similarity(asked, word) * weight).fold(0.0, f64::max)
            };
            let fits: Vec<_> = vocabularies.iter().map(best).collect();
            let rarity = (1.0 + scores.len() as f64 / fits.iter().filter(|fit| **fit > 0.0).count().max(1) as f64).ln();
            scores.iter_mut().zip(fits).for_each(|(score, fit)| *score += fit * rarity);
        }
        scores
    }

    /// The tables to show, in the catalogue's order. Their text is within `budget` bytes, or there is only one.
    pub fn select(&self, question: &str, budget: usize) -> Vec<usize> {
        let all = 0..self.tables.len();
        let sizes: Vec<_> = all.clone().map(|index| self.describe(index, &Samples::new()).len() + 1).collect();
        if sizes.iter().sum::<usize>() <= budget + 1 {
            return all.collect();
        }
        let (neighbours, own) = (self.neighbours(), self.scores(question));
        let spread = |scores: &[f64]| -> Vec<_> {
            let of_neighbours = |index: usize| neighbours[index].iter().map(|&other| scores[other]).fold(0.0, f64::max);
            all.clone().map(|index| own[index] + SPREAD * of_neighbours(index)).collect()
        };
        let scores = spread(&spread(&own));
        let mut ranked: Vec<_> = all.collect();
        ranked.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));

        let (mut chosen, mut left) = (HashSet::new(), budget + 1);
        for index in ranked {
            if chosen.contains(&index) || (sizes[index] > left && !chosen.is_empty()) {
                continue;
            }
            let path = path_to(&chosen, index, &neighbours);
            let fits = path.iter().map(|&index| sizes[index]).sum::<usize>() <= left;
            for index in if fits { path } else { vec![index] } {
                chosen.insert(index);
                left = left.saturating_sub(sizes[index]);
            }
        }
        let mut chosen: Vec<_> = chosen.into_iter().collect();
        chosen.sort();
        chosen
    }
}

/// Returns `from` and the tables on the shortest join path from it to a chosen table.
fn path_to(chosen: &HashSet<usize>, from: usize, neighbours: &[Vec<usize>]) -> Vec<usize> {
    let (mut paths, mut seen) = (VecDeque::from([vec![from]]), HashSet::from([from]));
    while let Some(path) = paths.pop_front() {
        for &next in &neighbours[path[path.len() - 1]] {
            if chosen.contains(&next) {
                return path;
            }
            if path.len() < LONGEST_PATH && seen.insert(next) {
                paths.push_back([&path[..], &[next]].concat());
            }
        }
    }
    vec![from]
}
