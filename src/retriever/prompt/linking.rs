//! Schema linking: the few tables whose names and columns best explain a question's words.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::{joins::Joins, schema::SchemaText};
use crate::retriever::{
    catalogue::Table,
    references::References,
    values::Match,
    words::{similarity, stems},
};

const MOST_LINKED: usize = 4;
/// A table must explain this much that those before it do not.
const LEAST_GAIN: f64 = 0.7;
const TABLE_WEIGHT: f64 = 1.5;
/// A foreign key is named after another table, which explains its words better.
const FOREIGN_KEY_WEIGHT: f64 = 0.5;
/// The columns of a wider table are not repeated.
const MOST_COLUMNS: usize = 30;

/// How well a table explains each word of a question, and each stored value that the question names.
type Coverage<'a> = HashMap<&'a str, f64>;

/// A name counts by the share of its own words that the question has.
fn coverage<'a>(table: &Table, asked: &'a IndexSet<String>) -> Coverage<'a> {
    let is_foreign_key = |name: &String| table.references.iter().any(|key| key.columns.contains(name));
    let weight = |name: &String| if is_foreign_key(name) { FOREIGN_KEY_WEIGHT } else { 1.0 };
    let columns = table.columns.iter().map(|column| (&column.name, weight(&column.name)));
    let mut covered = Coverage::new();
    for (name, weight) in columns.chain([(&table.name, TABLE_WEIGHT)]) {
        let known = stems(name);
        let best = |fits: &mut dyn Iterator<Item = f64>| fits.fold(0.0, f64::max);
        let found = known.iter().map(|part| best(&mut asked.iter().map(|word| similarity(word, part))));
        let share = found.sum::<f64>() / known.len().max(1) as f64;
        for word in asked.iter().filter(|_| share > 0.0) {
            let score = best(&mut known.iter().map(|part| similarity(word, part))) * share * weight;
            covered.entry(word).and_modify(|best| *best = best.max(score)).or_insert(score);
        }
    }
    covered
}

impl SchemaText<'_> {
    /// Picks among `tables` one at a time, each for the words that are still unexplained. The best comes first.
    pub fn linked(&self, question: &str, matches: &[Match], tables: &[usize]) -> Vec<usize> {
        let asked: IndexSet<_> = stems(question).into_iter().take(200).collect();
        let of_table = |&index: &usize| {
            let mut covered = coverage(&self.catalogue.tables[index], &asked);
            let values = matches.iter().filter(|found| found.table == index && found.is_whole());
            covered.extend(values.map(|found| (&*found.value, 1.0)));
            (index, covered)
        };
        let candidates: Vec<_> = tables.iter().map(of_table).collect();
        let (mut explained, mut linked) = (Coverage::new(), Vec::new());
        while linked.len() < MOST_LINKED {
            // The gains are rounded, so that the order of a sum cannot break a tie.
            let gain = |covered: &Coverage| {
                let gains = covered.iter().map(|(word, score)| (score - explained.get(word).unwrap_or(&0.0)).max(0.0));
                gains.map(|gain| (gain * 1e3).round()).sum::<f64>() / 1e3
            };
            let gains = candidates.iter().map(|(index, covered)| (gain(covered), *index, covered));
            let best = gains.filter(|(gain, ..)| *gain >= LEAST_GAIN).min_by(|a, b| b.0.total_cmp(&a.0));
            let Some((_, index, covered)) = best else { break };
            for (word, score) in covered {
                explained.entry(word).and_modify(|best| *best = best.max(*score)).or_insert(*score);
            }
            linked.push(index);
        }
        linked
    }

    /// Returns the linked tables, those that have other columns which a failed query named, and those that join them.
    pub fn focus(&self, linked: &[usize], failed: Option<&References>) -> Vec<usize> {
        let (tables, mut focus) = (&self.catalogue.tables, linked.to_vec());
        for column in failed.iter().flat_map(|query| &query.columns) {
            let has_column = |index: &usize| tables[*index].column(&column.name).is_some();
            if !focus.iter().any(has_column) {
                let own = failed.iter().flat_map(|query| query.indices());
                focus.extend(own.chain(0..tables.len()).find(has_column));
            }
        }
        self.connected(&focus)
    }

    /// Returns `tables` with those that are needed to join them.
    fn connected(&self, tables: &[usize]) -> Vec<usize> {
        let (joins, mut connected) = (Joins::of(self.catalogue), IndexSet::new());
        for &table in tables {
            let reached: HashSet<_> = connected.iter().copied().collect();
            if connected.insert(table) {
                connected.extend(joins.path(table, &reached).into_iter().flatten().map(|join| join.from));
            }
        }
        connected.into_iter().collect()
    }

    /// Repeats some tables in short, with the best one last and so nearest to the question, and says how they join.
    pub fn summary_of(&self, tables: &[usize]) -> String {
        let line = |&index: &usize| {
            let columns = &self.catalogue.tables[index].columns;
            let names: Vec<_> = columns.iter().map(|column| self.identifier(&column.name)).collect();
            let list = if names.len() <= MOST_COLUMNS { format!("({})", names.join(", ")) } else { String::new() };
            self.table_name(index) + &list
        };
        let joins = Joins::of(self.catalogue);
        let joins = tables.iter().flat_map(|&table| &joins.0[table]);
        let between = joins.filter(|join| join.from < join.to && tables.contains(&join.to) && !join.on.is_empty());
        let conditions: Vec<_> = between.map(|join| self.join_condition(join, &self.table_name(join.to))).collect();
        let how = (!conditions.is_empty()).then(|| format!("Join on {}", conditions.join(", or ")));
        tables.iter().rev().map(line).chain(how).collect::<Vec<_>>().join("\n")
    }
}
