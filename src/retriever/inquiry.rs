//! One question's exchange with the model: its candidate queries, their corrections, and the tables that it asks for.
//! The host carries the messages to the model.

use std::sync::Arc;

use super::{
    execute::Rows,
    extract::{CANNOT_ANSWER, Extracted, extract},
    prompt::{Description, Messages, Selection, sql_block},
    references::References,
    server::ServerClock,
    service::{CachedCatalogue, Retriever},
    settings::{Params, Question},
    vote::{self, Ballot},
    words::mentions,
};
use crate::error::{Error, Result};

/// How often one question's prompt is built anew with other tables.
const MOST_TABLE_REQUESTS: usize = 3;
/// Each candidate after the first is asked for in other words, or a model at temperature 0 would repeat itself.
const APPROACHES: [&str; 4] = [
    "Use as few tables as you can.",
    "Give each table an alias, and qualify every column with it.",
    "Use subqueries where they can replace joins.",
    "Check that each column is in the table that you take it from.",
];

pub struct Inquiry {
    retriever: Arc<Retriever>,
    cached: Arc<CachedCatalogue>,
    question: Question,
    params: Params,
    clock: ServerClock,
    description: Description,
    /// The tables that the model has asked for, the latest first.
    requested: Vec<usize>,
    table_requests: usize,
    candidate: CandidateQuery,
    finished: Vec<Conclusion>,
    /// Each query that failed, with its error.
    pub failures: Vec<(String, String)>,
}

/// The query that the model is working on.
#[derive(Default)]
struct CandidateQuery {
    /// The tables to which its prompt is narrowed, if it is.
    focus: Option<Vec<usize>>,
    /// The model's failed replies, and what it was told of each.
    corrections: Messages,
    /// What is said after the question.
    remarks: Vec<String>,
    failures: usize,
    replies_without_query: usize,
    /// A result that stands unless the model writes a better query, and why it is in doubt.
    in_doubt: Option<(String, Rows, String)>,
}

pub enum Conclusion {
    Answered(String, Rows),
    CannotAnswer(String),
    /// Every reply was prose, as when a model answers a greeting.
    NoQuery,
    Exhausted,
}

impl Conclusion {
    fn ballot(&self) -> Option<Ballot> {
        match self {
            Conclusion::Answered(_, rows) => Some(Ballot::new(Some(rows))),
            Conclusion::CannotAnswer(_) => Some(Ballot::new(None)),
            Conclusion::NoQuery | Conclusion::Exhausted => None,
        }
    }
}

impl Inquiry {
    pub async fn begin(retriever: Arc<Retriever>, question: Question, params: Params) -> Result<Self> {
        let cached = retriever.current().await?;
        let filters = cached.catalogue.tables.iter().filter_map(|table| table.filter.as_ref());
        filters.into_iter().try_for_each(|filter| filter.bound(&params).map(drop))?;
        let selection = retriever.select(&cached, &question, &[])?;
        let description = retriever.description(&cached, selection, Some(&question), &params).await?;
        let clock = retriever.clock().await?;
        let (requested, table_requests, candidate, finished, failures) = Default::default();
        Ok(Self {
            retriever,
            cached,
            question,
            params,
            clock,
            description,
            requested,
            table_requests,
            candidate,
            finished,
            failures,
        })
    }

    /// Returns the messages that the model is to answer next.
    pub fn messages(&self) -> Messages {
        let settings = &self.retriever.settings;
        let shown = (&self.description, &self.selection());
        let mut messages = self.cached.text().messages(settings, &self.clock, shown, &self.question);
        if let Some((_, question)) = messages.last_mut() {
            question.extend(self.candidate.remarks.iter().map(|remark| format!("\n\n{remark}")));
        }
        messages.extend(self.candidate.corrections.iter().cloned());
        messages
    }

    fn selection(&self) -> Selection {
        let whole = &self.description.selection;
        self.candidate.focus.as_ref().map_or_else(|| whole.clone(), |tables| whole.narrowed(tables))
    }

    /// Narrows the candidate's prompt to the tables that the question and a failed query point to, if there are such.
    fn narrow(&mut self, failed: Option<&References>) {
        let linked = &self.description.linked;
        self.candidate.focus = (!linked.is_empty()).then(|| self.cached.text().focus(linked, failed));
    }

    /// Takes the model's reply, where `None` stands for one that was cut off. Without a conclusion, the model is to be
    /// asked again.
    pub async fn attempt(&mut self, reply: Option<&str>) -> Result<Option<Conclusion>> {
        let Some(conclusion) = self.try_reply(reply).await? else { return Ok(None) };
        let approach = APPROACHES[self.finished.len() % APPROACHES.len()];
        self.candidate = CandidateQuery { remarks: vec![approach.into()], ..CandidateQuery::default() };
        self.finished.push(conclusion);
        if self.finished.len() % 2 == 1 {
            self.narrow(None);
        }
        let (places, ballots): (Vec<_>, Vec<_>) =
            self.finished.iter().enumerate().filter_map(|(place, each)| Some((place, each.ballot()?))).unzip();
        let wanted = self.retriever.settings.candidates;
        Ok(match vote::count(&ballots) {
            Some((winner, votes)) if 2 * votes > wanted || self.finished.len() == wanted => {
                Some(self.finished.swap_remove(places[winner]))
            }
            _ if self.finished.len() < wanted => None,
            _ if self.finished.iter().all(|each| matches!(each, Conclusion::NoQuery)) => Some(Conclusion::NoQuery),
            _ => Some(Conclusion::Exhausted),
        })
    }

    /// Returns the current candidate's conclusion, if the reply brings one.
    async fn try_reply(&mut self, reply: Option<&str>) -> Result<Option<Conclusion>> {
        let extracted = reply.map(|reply| extract(self.cached.catalogue.dialect, reply));
        if let Some(first) = self.candidate.in_doubt.take() {
            return self.settle_doubt(first, extracted).await.map(Some);
        }
        let (text, selection, reply) = (self.cached.text(), &self.selection(), reply.unwrap_or_default());
        let wanted = match &extracted {
            Some(Extracted::ShowTables(request)) => text.requested_by(request, selection),
            // A model may name the table that it lacks without asking for it in the form that it was given.
            Some(Extracted::CannotAnswer(reason)) => text.named_in(reason, selection),
            Some(Extracted::Nothing) => text.named_in(reply, selection),
            _ => Vec::new(),
        };
        if self.show(wanted).await? {
            return Ok(None);
        }
        let (sql, error) = match extracted {
            None => (String::new(), "the reply was cut off; answer with the query alone".into()),
            Some(Extracted::CannotAnswer(reason)) => return Ok(Some(Conclusion::CannotAnswer(reason))),
            Some(Extracted::ShowTables(_)) => (
                String::new(),
                "no other tables can be shown; write the query with those whose columns you have".into(),
            ),
            Some(Extracted::Nothing) => {
                self.candidate.replies_without_query += 1;
                (String::new(), format!("the reply holds no SQL query: {:.300}", reply.trim()))
            }
            Some(Extracted::Several(queries)) => (
                queries.join(";\n"),
                format!(
                    "the reply holds {} queries, and only one can run; write one that answers the whole question",
                    queries.len()
                ),
            ),
            Some(Extracted::Sql(sql)) => match self.run(&sql).await? {
                Ok(rows) => return self.check_conditions(sql, rows).await,
                Err(error) => (sql, error),
            },
        };
        self.send_back(sql, error).await?;
        let CandidateQuery { failures, replies_without_query, .. } = self.candidate;
        let conclusion = if replies_without_query == failures { Conclusion::NoQuery } else { Conclusion::Exhausted };
        Ok((failures > self.retriever.settings.max_retries).then_some(conclusion))
    }

    /// Runs a query. The inner error is one that the model can correct.
    async fn run(&self, sql: &str) -> Result<std::result::Result<Rows, String>> {
        match self.retriever.query(sql, &self.params).await {
            Err(Error::QueryRefused(error) | Error::QueryFailed(error)) => Ok(Err(error)),
            outcome => outcome.map(Ok),
        }
    }

    /// Puts omitted tables into the prompt, in the place of the least likely ones. Returns whether any came in.
    async fn show(&mut self, wanted: Vec<usize>) -> Result<bool> {
        let shown = self.selection().shown;
        if wanted.iter().all(|table| shown.contains(table)) || self.table_requests == MOST_TABLE_REQUESTS {
            return Ok(false);
        }
        self.table_requests += 1;
        self.candidate.focus = None;
        if wanted.iter().all(|table| self.description.selection.shown.contains(table)) {
            return Ok(true);
        }
        self.requested.splice(0..0, wanted);
        let Self { retriever, cached, question, requested, .. } = &*self;
        let selection = retriever.select(cached, question, requested)?;
        self.description = retriever.description(cached, selection, Some(question), &self.params).await?;
        Ok(true)
    }

    async fn send_back(&mut self, sql: String, error: String) -> Result<()> {
        let cached = self.cached.clone();
        let query = References::of(&cached.catalogue, &sql);
        let is_first = self.candidate.failures == 0;
        let advice: String = cached.text().advice(&query, &error).iter().map(|line| format!("{line}\n")).collect();
        self.candidate.focus = None;
        // Fewer tables help a model that has mixed up their names, but not with an error such as a timeout.
        if !self.show(query.indices().collect()).await? && is_first && !advice.is_empty() {
            self.narrow(Some(&query));
        }
        let said = if sql.is_empty() { "(no query)".into() } else { sql_block(&sql) };
        let is_repeat = !sql.is_empty() && self.candidate.corrections.iter().any(|(_, earlier)| *earlier == said);
        let request = if is_repeat {
            "You have tried that query before. Write a different one"
        } else {
            "Write a corrected query"
        };
        let told = format!("That failed: {error}\n{advice}{request}, or reply with {CANNOT_ANSWER}: and the reason.");
        self.candidate.corrections.extend([("assistant", said), ("user", told)]);
        // A model that makes one mistake twice copies its own queries, so it starts again without them.
        let is_stuck = !is_first && !sql.is_empty() && self.failures.last().is_some_and(|(_, last)| *last == error);
        if is_stuck && !self.description.linked.is_empty() {
            self.narrow(Some(&query));
            self.candidate.corrections.clear();
            self.candidate.remarks.push(format!("Write a simple query. An earlier one failed: {error}"));
        }
        self.candidate.failures += 1;
        self.failures.push((sql, error));
        Ok(())
    }

    /// Accepts a result, unless values are matched and a condition on text found nothing.
    async fn check_conditions(&mut self, sql: String, rows: Rows) -> Result<Option<Conclusion>> {
        if !self.retriever.settings.match_values {
            return Ok(Some(Conclusion::Answered(sql, rows)));
        }
        let (text, query) = (self.cached.text(), References::of(&self.cached.catalogue, &sql));
        let misses =
            self.retriever.reader(&self.cached, &self.params).misses(&query, &self.description.selection.shown).await?;
        if misses.is_empty() {
            return Ok(Some(Conclusion::Answered(sql, rows)));
        }
        let doubt = misses.iter().map(|miss| text.unmet_condition(miss)).collect::<Vec<_>>().join(", and ");
        let advice: indexmap::IndexSet<_> = misses.iter().map(|miss| text.advice_on_miss(miss, &query)).collect();
        let told = format!(
            "That ran, but {doubt}.\n{}\nWrite the query again, corrected if the question means a stored value.",
            Vec::from_iter(advice).join("\n")
        );
        self.candidate.corrections.extend([("assistant", sql_block(&sql)), ("user", told)]);
        self.candidate.in_doubt = Some((sql, rows, doubt));
        Ok(None)
    }

    /// Takes the model's second query if it is another one and runs. Finding nothing may well be the right answer, so
    /// one without a condition, which only looks around, does not count.
    async fn settle_doubt(
        &mut self,
        (sql, rows, doubt): (String, Rows, String),
        second: Option<Extracted>,
    ) -> Result<Conclusion> {
        if let Some(Extracted::Sql(second)) = second
            && second != sql
            && (mentions(&second.to_lowercase(), "where")
                || !References::of(&self.cached.catalogue, &second).conditions.is_empty())
        {
            match self.run(&second).await? {
                Ok(found) => {
                    self.failures.push((sql, doubt));
                    return Ok(Conclusion::Answered(second, found));
                }
                Err(error) => self.failures.push((second, error)),
            }
        }
        Ok(Conclusion::Answered(sql, rows))
    }
}
