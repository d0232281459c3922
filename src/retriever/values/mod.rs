//! The stored values that a model is shown, where the user allows that.

mod profile;
mod reader;
mod resemblance;

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
pub use profile::{ColumnProfile, Profile};
pub use reader::{SlowReads, ValueReader};
use resemblance::{LIKELY, QuestionWords, Resemblance, WHOLE};

use super::{
    references::{References, TextCondition},
    words::stems,
};
use crate::error::Result;

const CONCURRENT_READS: usize = 4;
const MOST_MATCHES: usize = 12;
const MOST_MATCHES_PER_COLUMN: usize = 4;
const MOST_CHECKED_CONDITIONS: usize = 20;
const MOST_SUGGESTIONS: usize = 30;

/// The profiles of tables, by index.
pub type Profiles = HashMap<usize, Profile>;

pub struct Match {
    pub table: usize,
    pub column: String,
    pub value: String,
    resemblance: Resemblance,
}

impl Match {
    /// Whether the question has the whole value, and not only a word of it.
    pub fn is_whole(&self) -> bool {
        self.resemblance.score >= WHOLE
    }
}

/// A condition that no row meets, with the values that may have been meant.
pub struct Miss<'a> {
    pub table: usize,
    pub column: &'a str,
    pub condition: &'a TextCondition,
    /// Similar values, in any column of the tables that are shown.
    pub similar: Vec<Match>,
    /// The column's most common values.
    pub common: Vec<String>,
}

async fn concurrently<T>(reads: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await
}

impl ValueReader<'_> {
    pub async fn profiles(&self, tables: &[usize]) -> Result<Profiles> {
        let mut samples = concurrently(tables.iter().map(|&table| self.sample(table)).collect()).await?;
        let columns = tables.iter().zip(&mut samples).flat_map(|(&table, profile)| {
            profile.iter_mut().map(move |(name, column)| self.complete(table, name, column))
        });
        concurrently(columns.collect()).await?;
        Ok(tables.iter().copied().zip(samples).collect())
    }

    /// Finds the values of `tables` that resemble words of `text`, the closest first.
    pub async fn matches(&self, text: &str, tables: &[usize], profiles: &Profiles) -> Result<Vec<Match>> {
        let names = tables.iter().map(|&index| &self.catalogue.tables[index]);
        let names = names.flat_map(|table| table.columns.iter().map(|column| &column.name).chain([&table.name]));
        let question = QuestionWords::new(text, &names.flat_map(|name| stems(name)).collect::<HashSet<_>>());
        let columns = tables.iter().flat_map(|table| profiles[table].iter().map(move |column| (*table, column)));
        let searches = columns.map(|(table, (name, column))| self.matches_in(table, name, column, &question));
        let mut found: Vec<_> = concurrently(searches.collect()).await?.into_iter().flatten().collect();
        found.sort_by(|a, b| b.resemblance.score.total_cmp(&a.resemblance.score));

        // Where the question has a whole value, other values that share only some of those words are noise.
        let whole: Vec<_> = found.iter().map(|it| it.resemblance.clone()).filter(|it| it.score >= WHOLE).collect();
        found.retain(|Match { resemblance: it, .. }| {
            !whole.iter().any(|other| {
                let covers = other.words.start <= it.words.start && it.words.end <= other.words.end;
                covers && (other.score > it.score || (other.score == it.score && other.words != it.words))
            })
        });
        // Unlikely values are shown only for want of others.
        let likely = found.iter().filter(|it| it.resemblance.score >= LIKELY).count();
        found.truncate(if likely == 0 { MOST_MATCHES_PER_COLUMN } else { likely.min(MOST_MATCHES) });
        Ok(found)
    }

    async fn matches_in(
        &self,
        table: usize,
        name: &str,
        column: &ColumnProfile,
        question: &QuestionWords,
    ) -> Result<Vec<Match>> {
        let is_searched =
            !column.is_complete && column.json_keys.is_empty() && !(column.has_other_types && column.values.is_empty());
        let mut more = if is_searched { self.search(table, name, question).await? } else { Vec::new() };
        more.retain(|value| profile::can_be_shown(value) && !column.values.contains_key(value));
        let scored = column.values.keys().chain(&more).filter_map(|value| {
            Some(Match { resemblance: question.resemblance(value)?, table, column: name.into(), value: value.clone() })
        });
        let mut found: Vec<_> = scored.collect();
        found.sort_by(|a, b| b.resemblance.score.total_cmp(&a.resemblance.score));
        found.truncate(MOST_MATCHES_PER_COLUMN);
        Ok(found)
    }

    /// Finds the conditions on text that no row meets. Each is tried by itself, since a count of zero, or a negated
    /// condition that excludes nothing, does not show in the result.
    pub async fn misses<'a>(&self, query: &'a References<'a>, shown: &[usize]) -> Result<Vec<Miss<'a>>> {
        let mut unmet = Vec::new();
        let conditions = query.conditions.iter().filter(|condition| !query.is_own_name(&condition.column.name));
        for condition in conditions.take(MOST_CHECKED_CONDITIONS) {
            let columns = query.resolve(&condition.column);
            let trials = columns.iter().map(|&(table, name)| self.finds_nothing(table, name, condition));
            if concurrently(trials.collect()).await?.into_iter().all(|finds_nothing| finds_nothing) {
                unmet.extend(columns.first().map(|&(table, name)| (table, name, condition)));
            }
        }
        if unmet.is_empty() {
            return Ok(Vec::new());
        }
        let mut tables: Vec<_> = query.indices().chain(shown.iter().copied()).collect();
        tables.sort();
        tables.dedup();
        let (profiles, mut misses) = (self.profiles(&tables).await?, Vec::new());
        for (table, column, condition) in unmet {
            // A date or a number that matches nothing is not misspelt, and an empty column has nothing to offer.
            let Some(profile) = profiles[&table].get(column).filter(|profile| !profile.values.is_empty()) else {
                continue;
            };
            let mut common: Vec<_> = profile.values.iter().collect();
            common.sort_by_key(|(_, rows)| std::cmp::Reverse(**rows));
            let shown = if common.len() <= MOST_SUGGESTIONS || profile.is_category() { MOST_SUGGESTIONS } else { 3 };
            let common = common.into_iter().take(shown).map(|(value, _)| value.clone()).collect();
            let similar = self.matches(&condition.text, &tables, &profiles).await?;
            misses.push(Miss { table, column, condition, similar, common });
        }
        Ok(misses)
    }
}
