//! Which tables join each other, and on which columns.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::retriever::{catalogue::Catalogue, words::stem};

const LONGEST_PATH: usize = 3;

#[derive(Clone)]
pub struct Join {
    pub from: usize,
    pub to: usize,
    /// The pairs of columns that must be equal, each with the column of `from` first.
    pub on: Vec<(String, String)>,
}

/// The joins from each table.
pub struct Joins(pub Vec<Vec<Join>>);

impl Joins {
    /// Joins come from foreign keys, or else from a column that is named like another table's key.
    pub fn of(catalogue: &Catalogue) -> Self {
        let tables = &catalogue.tables;
        let mut keys = HashMap::<_, Vec<_>>::new();
        for (index, table) in tables.iter().enumerate() {
            let implied = [table.name.clone(), stem(&table.name), table.name.trim_end_matches('s').into()]
                .map(|name| name + "_id");
            let own = table.primary_key.iter().filter(|key| table.primary_key.len() == 1 && key.len() > 4).cloned();
            let names: HashSet<_> = own.chain(implied).map(|key| key.to_lowercase()).collect();
            names.into_iter().for_each(|key| keys.entry(key).or_default().push(index));
        }
        let mut joins = vec![Vec::new(); tables.len()];
        for (from, table) in tables.iter().enumerate() {
            let declared = table.references.iter().filter_map(|key| {
                let to = catalogue.find(&key.target)?;
                let targets = if key.target_columns.is_empty() { &tables[to].primary_key } else { &key.target_columns };
                Some(Join { from, to, on: key.columns.iter().cloned().zip(targets.iter().cloned()).collect() })
            });
            let implied = table.columns.iter().filter(|_| table.references.is_empty()).filter_map(|column| {
                let &[to] = &keys.get(&column.name.to_lowercase())?[..] else { return None };
                let target = tables[to].column(&column.name).or(tables[to].column("id"));
                let on = target.map(|target| (column.name.clone(), tables[to].columns[target].name.clone()));
                Some(Join { from, to, on: on.into_iter().collect() })
            });
            for join in declared.chain(implied).filter(|join| join.to != from) {
                let on = join.on.iter().map(|(own, other)| (other.clone(), own.clone())).collect();
                joins[join.to].push(Join { from: join.to, to: from, on });
                joins[from].push(join);
            }
        }
        Self(joins)
    }

    /// Returns the shortest chain of joins from a table to any of `targets`.
    pub fn path(&self, from: usize, targets: &HashSet<usize>) -> Option<Vec<&Join>> {
        let (mut paths, mut seen) = (VecDeque::from([Vec::<&Join>::new()]), HashSet::from([from]));
        while let Some(path) = paths.pop_front() {
            for join in &self.0[path.last().map_or(from, |last| last.to)] {
                let longer = [&path[..], &[join]].concat();
                if targets.contains(&join.to) {
                    return Some(longer);
                }
                if longer.len() < LONGEST_PATH && seen.insert(join.to) {
                    paths.push_back(longer);
                }
            }
        }
        None
    }
}
