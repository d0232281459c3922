//! What the model is told: the schema, the server, stored values, examples and earlier questions.

mod advice;
mod dialects;
mod examples;
mod joins;
mod linking;
mod omitted;
mod ranking;
mod schema;
mod values;

use std::collections::HashMap;

pub use ranking::Selection;
pub use schema::{SchemaText, ValueNotes};

use super::{
    server::ServerClock,
    settings::{Question, Settings},
    values::Match,
};

const PROMPT: &str = "\
You answer a question by writing one read-only {dialect} query over this schema:

{schema}

Use only these tables and columns. Select just what the question needs. Put strings in single quotes.
{traps}
Today is {today}, in the time zone {time_zone}.
Reply with the query alone, in a ```sql block.
If this data cannot answer the question, or it needs no data, reply with CANNOT_ANSWER: and the reason instead.
{instructions}{likely_tables}";

/// Examples and the names of omitted tables get at least this many bytes each, however small the budget is.
const LEAST_ROOM: usize = 4_000;

pub type Messages = Vec<(&'static str, String)>;

/// The part of the database that is shown for one question.
pub struct Description {
    pub selection: Selection,
    /// The definition of each table that is shown, with what is said of its values.
    pub definitions: HashMap<usize, String>,
    /// The stored values that resemble the question's words.
    pub matches: Vec<Match>,
    /// The tables that best explain the question's words, the best first.
    pub linked: Vec<usize>,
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
    pub fn schema(&self, shown: &[usize]) -> String {
        shown.iter().map(|table| &*self.definitions[table]).collect::<Vec<_>>().join("\n")
    }
}

impl SchemaText<'_> {
    /// Builds the first messages, with the definitions of `selection`. What is the same for every question comes first,
    /// so that providers can cache it.
    pub fn messages(
        &self,
        settings: &Settings,
        clock: &ServerClock,
        (described, selection): (&Description, &Selection),
        question: &Question,
    ) -> Messages {
        let (schema, linked) = (described.schema(&selection.shown), &described.linked);
        let likely_tables = match linked.len() {
            count if count == 0 || count >= selection.shown.len() => String::new(),
            _ => format!("\nThe tables that best match the question's words:\n{}", self.summary_of(linked)),
        };
        let left = settings.schema_budget.saturating_sub(schema.len());
        let values = [
            ("dialect", &*(self.server.name() + self.catalogue.quoting.remark())),
            ("schema", &(schema + &self.omitted_names(selection, room(settings)))),
            ("traps", dialects::traps(self.server)),
            ("today", &clock.today),
            ("time_zone", &clock.time_zone),
            ("instructions", settings.instructions.as_deref().unwrap_or_default()),
            ("likely_tables", &likely_tables),
            ("question", &question.text),
        ];
        let system = fill(settings.prompt.as_deref().unwrap_or(PROMPT), &values);
        let mut messages = vec![("system", system.trim_end().into())];
        let examples = examples::choose(&settings.examples, &question.in_context(), left.max(LEAST_ROOM));
        for (question, sql) in examples.into_iter().chain(question.recent()) {
            messages.extend([("user", question.clone()), ("assistant", sql_block(sql))]);
        }
        let parts: Vec<_> =
            self.match_paragraph(&described.matches).into_iter().chain([question.text.clone()]).collect();
        messages.push(("user", parts.join("\n\n")));
        messages
    }
}
