//! A run's history and checkpoints, as they are shown to people.

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::{Change, ErrorInfo, Millis, Name, Record, Stored, Tokens, ValueSource, map::Map};
use crate::value::Blob;

/// A list that only grows. Its older items may have been dropped, and the others keep their numbers.
#[derive(Clone, Debug)]
pub struct Log<T> {
    count: u64,
    held: Map<u64, T>,
}

/// A snapshot holds only the count.
impl<C, T> Encode<C> for Log<T> {
    fn encode<W: encode::Write>(&self, to: &mut Encoder<W>, _: &mut C) -> Result<(), encode::Error<W::Error>> {
        to.u64(self.count)?.ok()
    }
}

impl<'b, C, T> Decode<'b, C> for Log<T> {
    fn decode(from: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        Ok(Self { count: from.u64()?, held: Map::default() })
    }
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self { count: 0, held: Map::default() }
    }
}

impl<T: Clone> Log<T> {
    /// How many items have ever been added.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether the items from this number on are all held.
    pub fn holds_from(&self, first: u64) -> bool {
        self.count - self.held.size() as u64 <= first
    }

    /// The items from this number on that are held.
    pub fn since(&self, first: u64) -> impl Iterator<Item = &T> {
        (first.max(self.count - self.held.size() as u64)..self.count).map(|number| &self.held[&number])
    }

    pub fn change_since(&mut self, first: u64, mut change: impl FnMut(&mut T)) {
        (first..self.count).for_each(|number| self.held.get_mut(&number).into_iter().for_each(&mut change));
    }

    pub(super) fn push(&mut self, item: T) {
        self.held.insert_mut(self.count, item);
        self.count += 1;
    }

    pub(super) fn clear(&mut self) {
        self.held = Map::default();
    }
}

/// One event in a run's history.
#[derive(Clone, Debug)]
pub struct HistoryEvent {
    pub step: Name,
    pub at: Millis,
    pub attempt: u32,
    pub kind: HistoryEventKind,
    /// The tokens that the step's model calls have used since its previous event.
    pub tokens: Option<Tokens>,
    /// How long the call took that led to the event.
    pub took: Option<Millis>,
}

/// Why a tool's result stands for work that was not done.
#[derive(Clone, Copy, Debug)]
pub enum NotDone {
    Declined,
    ToolError,
}

#[derive(Clone, Debug)]
pub enum HistoryEventKind {
    Completed { result: Option<Stored>, writes: Vec<(Name, Option<Stored>)>, not_done: Option<NotDone> },
    Skipped { missing: Option<Name> },
    Failed(Box<ErrorInfo>),
    Chose(Name),
    Asked { prompt: String },
    Answered { value: Stored, by: Option<String> },
    Voted { value: Stored, by: String },
    Rejected { reason: String },
    Expired,
    Undone,
    ChangesAccepted,
}

impl Record {
    /// The values that the record holds whole, of those that a history or a question shows.
    pub fn values(&self) -> Vec<&Blob> {
        let set = self.writes().iter().filter_map(|write| match &write.change {
            Change::Set(value) => Some(value),
            _ => None,
        });
        match self {
            Record::Done { result: Some(ValueSource::Value(value)), .. }
            | Record::Noted { value, .. }
            | Record::Voted { value, .. }
            | Record::Answered { value, .. } => set.chain([value]).collect(),
            Record::Asked { question, .. } => set.chain(question.values()).collect(),
            _ => set.collect(),
        }
    }
}

impl HistoryEvent {
    pub fn values_mut(&mut self) -> Vec<&mut Stored> {
        match &mut self.kind {
            HistoryEventKind::Completed { result, writes, .. } => {
                writes.iter_mut().map(|(_, value)| value).chain([result]).flatten().collect()
            }
            HistoryEventKind::Answered { value, .. } | HistoryEventKind::Voted { value, .. } => vec![value],
            _ => Vec::new(),
        }
    }
}

/// A result or a failure that was recorded inside an agent. These are listed apart from the history.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub step: Name,
    pub name: Name,
    pub at: Millis,
    pub attempt: u32,
    pub value: Blob,
}
