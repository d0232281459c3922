//! Reads stored values for one asker. Every query goes through the guard, so nothing hidden is ever read.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    profile::{ColumnProfile, LONGEST_VALUE, Profile, profile_of},
    resemblance::QuestionWords,
};
use crate::{
    database::Dialect,
    error::Result,
    retriever::{
        catalogue::Catalogue,
        execute::{Datum, QueryLimits, Rows},
        guarded::GuardedDatabase,
        references::TextCondition,
        settings::{Param, Params},
        words::stem,
    },
};

const SAMPLED_ROWS: usize = 1_000;
const SAMPLED_BYTES: usize = 2_000_000;
/// A column whose sample has few values is counted over this many rows, to find its rare ones.
const COUNTED_ROWS: usize = 100_000;
const MOST_COUNTED_VALUES: usize = 300;
const MOST_SEARCHED_WORDS: usize = 12;
const MOST_FOUND: usize = 50;
/// A read that is quicker than this is made anew for each question, so that it is never out of date.
const SLOW_READ: Duration = Duration::from_millis(250);
const KEPT_FOR: Duration = Duration::from_secs(300);
const BINARY_TYPES: [&str; 6] = ["blob", "bytea", "binary", "vector", "geometry", "geography"];

/// The results of slow reads, by query.
#[derive(Default)]
pub struct SlowReads(Mutex<HashMap<String, SlowRead>>);

/// When a read ended, and its rows unless it failed.
type SlowRead = (Instant, Option<Arc<Rows>>);

pub struct ValueReader<'a> {
    database: GuardedDatabase<'a>,
    pub catalogue: &'a Catalogue,
    slow_reads: &'a SlowReads,
    params: &'a Params,
    /// All its reads share one timeout. Values only help, so a question goes on with those that were read by then.
    deadline: Instant,
}

/// Returns a LIKE pattern that lets a word's vowels and ending differ, since databases do not agree on accents.
fn loose_pattern(word: &str) -> String {
    let mut letters: Vec<_> = stem(word).chars().collect();
    for (at, letter) in letters.iter_mut().enumerate() {
        // SQLite's `lower` leaves the capital of another alphabet as it is.
        if "aeiouy".contains(*letter) || (at == 0 && !letter.is_ascii()) {
            *letter = '_';
        }
    }
    letters.into_iter().collect()
}

impl<'a> ValueReader<'a> {
    pub fn new(database: GuardedDatabase<'a>, slow_reads: &'a SlowReads, params: &'a Params) -> Self {
        let deadline = Instant::now() + database.settings.timeout();
        Self { database, catalogue: database.catalogue, slow_reads, params, deadline }
    }

    /// A query that fails gives `None`. A server that cannot be reached is an error, or each read would wait for it.
    async fn read(&self, sql: &str, params: &Params, max_rows: usize) -> Result<Option<Rows>> {
        let timeout = self.deadline.saturating_duration_since(Instant::now());
        if timeout.as_millis() == 0 {
            return Ok(None);
        }
        match self.database.run(sql, params, QueryLimits { max_rows, max_bytes: SAMPLED_BYTES, timeout }).await {
            Err(error) if error.is_transient() => Err(error),
            outcome => Ok(outcome.ok()),
        }
    }

    /// What a filtered table shows depends on who asks, so it is never kept.
    async fn read_or_recall(&self, table: usize, sql: String, max_rows: usize) -> Result<Option<Arc<Rows>>> {
        if let Some((_, rows)) = self.slow_reads.0.lock().get(&sql).filter(|(read, _)| read.elapsed() < KEPT_FOR) {
            return Ok(rows.clone());
        }
        let began = Instant::now();
        let rows = self.read(&sql, self.params, max_rows).await?.map(Arc::new);
        if began.elapsed() >= SLOW_READ && self.catalogue.tables[table].filter.is_none() {
            self.slow_reads.0.lock().insert(sql, (Instant::now(), rows.clone()));
        }
        Ok(rows)
    }

    fn quoted(&self, column: &str) -> String {
        self.catalogue.dialect.identifier(column)
    }

    /// Describes a table's columns from its first rows.
    pub async fn sample(&self, table: usize) -> Result<Profile> {
        let is_binary = |kind: String| BINARY_TYPES.iter().any(|binary| kind.contains(binary));
        let columns =
            self.catalogue.tables[table].columns.iter().filter(|column| !is_binary(column.kind.to_lowercase()));
        let names: Vec<_> = columns.map(|column| &*column.name).collect();
        let list: Vec<_> = names.iter().map(|name| self.quoted(name)).collect();
        let sql = format!(
            "SELECT {} FROM {} LIMIT {}",
            list.join(", "),
            self.catalogue.qualified_name(table),
            SAMPLED_ROWS + 1
        );
        let rows = self.read_or_recall(table, sql, SAMPLED_ROWS).await?;
        Ok(rows.map(|rows| profile_of(&rows, &names)).unwrap_or_default())
    }

    /// Adds the values that a sample has missed to a column that has few.
    pub async fn complete(&self, table: usize, name: &str, column: &mut ColumnProfile) -> Result<()> {
        if column.is_complete || !column.is_category() || column.values.len() > MOST_COUNTED_VALUES / 3 {
            return Ok(());
        }
        let (name, source) = (self.quoted(name), self.catalogue.qualified_name(table));
        let sql = format!(
            "SELECT v, count(*) FROM (SELECT {name} AS v FROM {source} LIMIT {COUNTED_ROWS}) AS t GROUP BY v \
             ORDER BY 2 DESC, 1"
        );
        if let Some(found) = self.read_or_recall(table, sql, MOST_COUNTED_VALUES).await? {
            let count = |row: &Vec<Datum>| if let Datum::Int(rows) = row[1] { rows as usize } else { 0 };
            let is_complete = !found.truncated && found.rows.iter().map(count).sum::<usize>() < COUNTED_ROWS;
            *column = ColumnProfile { is_complete, ..ColumnProfile::default() };
            found.rows.iter().for_each(|row| column.add(&row[0], count(row)));
        }
        Ok(())
    }

    /// Scans a column for the values that hold most of the question's distinctive words.
    pub async fn search(&self, table: usize, name: &str, question: &QuestionWords) -> Result<Vec<String>> {
        let words = question.words.iter().filter(|word| word.is_distinctive && word.folded.len() >= 2);
        let mut patterns = Vec::new();
        for word in words.take(MOST_SEARCHED_WORDS) {
            // A word has only letters and digits, so it needs no escaping.
            let exact = word.written.to_lowercase();
            patterns.push(if exact.len() < 3 { exact } else { format!("%{exact}%") });
            patterns.extend((word.folded.len() >= 5).then(|| format!("%{}%", loose_pattern(&word.folded))));
        }
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        let (name, source) = (self.quoted(name), self.catalogue.qualified_name(table));
        let text = if self.catalogue.dialect == Dialect::Postgres { format!("CAST({name} AS text)") } else { name };
        let tests: Vec<_> = patterns.iter().map(|pattern| format!("lower(v) LIKE '{pattern}'")).collect();
        let hits: Vec<_> = tests.iter().map(|test| format!("CASE WHEN {test} THEN 1 ELSE 0 END")).collect();
        let sql = format!(
            "SELECT v FROM (SELECT {text} AS v FROM {source}) AS t WHERE length(v) <= {LONGEST_VALUE} AND ({}) \
             GROUP BY v ORDER BY {} DESC, length(v), v LIMIT {MOST_FOUND}",
            tests.join(" OR "),
            hits.join(" + ")
        );
        let found = self.read(&sql, self.params, MOST_FOUND).await?;
        Ok(found.iter().flat_map(|found| &found.rows).map(|row| row[0].text()).collect())
    }

    /// Whether it is certain that no row meets the condition.
    pub async fn finds_nothing(&self, table: usize, name: &str, condition: &TextCondition) -> Result<bool> {
        let TextCondition { function, operator, text, .. } = condition;
        let (function, source) = (function.as_deref().unwrap_or_default(), self.catalogue.qualified_name(table));
        let sql =
            format!("SELECT 1 FROM {source} WHERE {function}({}) {operator} :perdure_text LIMIT 1", self.quoted(name));
        let mut params = self.params.clone();
        params.insert("perdure_text".into(), Param::Text(text.clone()));
        Ok(self.read(&sql, &params, 1).await?.is_some_and(|found| found.rows.is_empty()))
    }
}
