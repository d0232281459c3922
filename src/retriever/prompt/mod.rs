//! What the model is told: the schema, the server, stored values, examples and earlier questions.

mod advice;
mod dialects;
mod examples;
mod joins;
mod omitted;
mod ranking;
mod schema;
mod values;

pub use ranking::Selection;
pub use schema::{SchemaText, ValueNotes};

use super::{
    server::Status,
    settings::{Question, Settings},
};

const PROMPT: &str = "\
You answer a question by writing one read-only {dialect} query over this schema:

{schema}

Use only these tables and columns. Select just what the question needs. Put strings in single quotes.
{traps}
Today is {today}, in the time zone {time_zone}.
Reply with the query alone, in a ```sql block.
If this data cannot answer the question, or it needs no data, reply with CANNOT_ANSWER: and the reason instead.
{instructions}";

/// Examples and the names of omitted tables get at least this many bytes each, however small the budget is.
const LEAST_ROOM: usize = 4_000;

pub type Messages = Vec<(&'static str, String)>;

/// The part of the database that is shown for one question.
pub struct Description {
    pub selection: Selection,
    pub definitions: String,
    /// The stored values that resemble the question's words, a column to a line.
    pub matches: String,
}

/// Returns the bytes for one of the additions to the schema.
pub fn room(settings: &Settings) -> usize {
    LEAST_ROOM.max(settings.schema_budget / 2)
}

pub fn sql_block(sql: &str) -> String {
    format!("```sql\n{sql}\n```")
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

impl Description {
    /// Returns the matched values as a paragraph, or nothing.
    pub fn match_paragraph(&self) -> Option<String> {
        (!self.matches.is_empty())
            .then(|| format!("Stored values that resemble the question's words:\n{}", self.matches))
    }
}

impl SchemaText<'_> {
    /// Builds the first messages. What is the same for every question comes first, so that providers can cache it.
    pub fn messages(
        &self,
        settings: &Settings,
        status: &Status,
        described: &Description,
        question: &Question,
    ) -> Messages {
        let values = [
            ("dialect", &*(self.server.name() + self.catalogue.quoting.remark())),
            ("schema", &(described.definitions.clone() + &self.omitted_names(&described.selection, room(settings)))),
            ("traps", dialects::traps(self.server)),
            ("today", &status.today),
            ("time_zone", &status.time_zone),
            ("instructions", settings.instructions.as_deref().unwrap_or_default()),
            ("question", &question.text),
        ];
        let mut messages =
            vec![("system", fill(settings.prompt.as_deref().unwrap_or(PROMPT), &values).trim_end().into())];
        let left = settings.schema_budget.saturating_sub(described.definitions.len());
        let examples = examples::choose(&settings.examples, &question.in_context(), left.max(LEAST_ROOM));
        for (question, sql) in examples.into_iter().chain(question.recent()) {
            messages.extend([("user", question.clone()), ("assistant", sql_block(sql))]);
        }
        let parts: Vec<_> = described.match_paragraph().into_iter().chain([question.text.clone()]).collect();
        messages.push(("user", parts.join("\n\n")));
        messages
    }
}
