//! Which runs a listing, a count or a deletion selects.

use crate::journal::{Millis, Name, Nonce, State, Status, searchable};

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Filter {
    /// An empty list matches any status. The same holds for `ids` and `workflows`.
    pub statuses: Vec<Status>,
    pub ids: Vec<Name>,
    /// A part of the id, in any case and with any separators.
    pub id_part: Option<String>,
    pub workflows: Vec<String>,
    pub labels: Vec<(String, String)>,
    pub asking: bool,
    pub updated_before: Option<Millis>,
    pub updated_since: Option<Millis>,
    /// Leaves out the runs that have ended and still owe their parent or their children a message.
    pub is_settled: bool,
    #[serde(skip)]
    pub after: Option<Nonce>,
    pub newest_first: bool,
}

/// Whether `LIKE` takes the letter for itself, and every database knows its lower case.
pub(super) fn is_plain_in_like(letter: char) -> bool {
    letter.is_ascii() && !matches!(letter, '%' | '\\')
}

impl Filter {
    pub fn is_exact_in_sql(&self) -> bool {
        self.id_part.iter().all(|part| part.chars().all(is_plain_in_like))
    }

    pub fn matches(&self, state: &State) -> bool {
        (self.statuses.is_empty() || self.statuses.contains(&state.status()))
            && (self.ids.is_empty() || self.ids.contains(&state.start.run_id))
            && self.id_part.as_ref().is_none_or(|part| searchable(&state.start.run_id).contains(&searchable(part)))
            && match self.workflows.is_empty() {
                true => state.start.internal_kind().is_none(),
                false => self.workflows.iter().any(|name| *name == *state.start.workflow),
            }
            && self.labels.iter().all(|label| state.start.labels.contains(label))
            && (!self.asking || state.questions.any_open())
            && self.updated_before.is_none_or(|before| state.updated_at <= before)
            && !(self.is_settled && state.summary().wake_at.is_some())
            && self.updated_since.is_none_or(|since| state.updated_at >= since)
            && self.after.is_none_or(|after| if self.newest_first { state.nonce < after } else { state.nonce > after })
    }
}
