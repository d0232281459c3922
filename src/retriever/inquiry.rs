//! One question's conversation with the model, and its attempts at a query. The host carries the messages to the model.

use std::sync::Arc;

use super::{
    execute::Rows,
    extract::{CANNOT_ANSWER, Extracted, extract},
    service::Retriever,
    settings::Params,
};
use crate::{
    database::Dialect,
    error::{Error, Result},
};

const PROMPT: &str = "\
You answer a question by writing one read-only {dialect} query over this schema:

{schema}

Use only these tables and columns. Select just what the question needs. Put strings in single quotes.
Reply with the query alone, in a ```sql block.
If this data cannot answer the question, reply with CANNOT_ANSWER: and the reason instead.
{instructions}";

pub struct Inquiry {
    retriever: Arc<Retriever>,
    params: Params,
    /// The conversation so far, as roles and contents.
    pub messages: Vec<(&'static str, String)>,
    /// Each query that failed, with its error.
    pub failures: Vec<(String, String)>,
}

pub enum AttemptOutcome {
    Answered(String, Rows),
    /// The messages now ask for another query.
    Again,
    Exhausted,
    CannotAnswer(String),
}

/// Fills a template's `{name}` fields in one pass, so that braces in the values stay braces.
fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split('{');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        let known = values.iter().find_map(|(name, value)| Some((value, piece.strip_prefix(name)?.strip_prefix('}')?)));
        known.map_or_else(|| format!("{text}{{{piece}"), |(value, rest)| format!("{text}{value}{rest}"))
    })
}

impl Inquiry {
    pub async fn begin(retriever: Arc<Retriever>, question: String, params: Params) -> Result<Self> {
        let cached = retriever.cached().await?;
        let filters = cached.catalogue.tables.iter().filter_map(|table| table.filter.as_ref());
        filters.into_iter().try_for_each(|filter| filter.bound(&params).map(drop))?;

        let (settings, schema) = (&retriever.settings, retriever.describe(Some(&question), &params).await?);
        let dialect = match cached.catalogue.dialect {
            Dialect::Sqlite => "SQLite",
            Dialect::Postgres => "PostgreSQL",
            Dialect::MySql => "MySQL",
        };
        let dialect = &format!("{dialect}{}", cached.catalogue.quoting.remark());
        let instructions = settings.instructions.as_deref().unwrap_or_default();
        let values =
            [("dialect", &**dialect), ("schema", &schema), ("instructions", instructions), ("question", &question)];
        let prompt = fill(settings.prompt.as_deref().unwrap_or(PROMPT), &values);
        let mut messages = vec![("system", prompt.trim_end().to_owned())];
        for (question, sql) in &settings.examples {
            messages.extend([("user", question.clone()), ("assistant", format!("```sql\n{sql}\n```"))]);
        }
        messages.push(("user", question));
        Ok(Self { retriever, params, messages, failures: Vec::new() })
    }

    /// Tries the query in the model's reply. `None` stands for a reply that was cut off.
    pub async fn attempt(&mut self, reply: Option<&str>) -> Result<AttemptOutcome> {
        let (sql, error) = match reply.map(|reply| extract(self.retriever.address().dialect(), reply)) {
            None => (String::new(), "the reply was cut off; answer with the query alone".into()),
            Some(Extracted::CannotAnswer(reason)) => return Ok(AttemptOutcome::CannotAnswer(reason)),
            Some(Extracted::Nothing) => {
                (String::new(), format!("the reply holds no SQL query: {:.300}", reply.unwrap_or_default().trim()))
            }
            Some(Extracted::Sql(sql)) => match self.retriever.query(&sql, &self.params).await {
                Ok(rows) => return Ok(AttemptOutcome::Answered(sql, rows)),
                Err(Error::QueryRefused(error) | Error::QueryFailed(error)) => (sql, error),
                Err(other) => return Err(other),
            },
        };
        let is_repeat = !sql.is_empty() && self.failures.iter().any(|(earlier, _)| *earlier == sql);
        let advice = if is_repeat {
            "You have tried that query before. Write a different one"
        } else {
            "Write a corrected query"
        };
        self.messages.extend([
            ("assistant", if sql.is_empty() { "(no query)".into() } else { format!("```sql\n{sql}\n```") }),
            ("user", format!("That failed: {error}\n{advice}, or reply with {CANNOT_ANSWER}: and the reason.")),
        ]);
        self.failures.push((sql, error));
        Ok(if self.failures.len() > self.retriever.settings.max_retries {
            AttemptOutcome::Exhausted
        } else {
            AttemptOutcome::Again
        })
    }
}
