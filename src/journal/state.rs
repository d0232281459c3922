//! A run's state, which is what its records add up to. `fold.rs` applies the records.

use std::sync::Arc;

use minicbor::{Decode, Encode};

use super::{
    map::Map,
    outline::has_undoable_race,
    value_table::{ValueTable, shared},
    *,
};
use crate::value::Blob;

/// Cloning a state takes constant time. The numbers in `#[n(..)]` are the layout of its snapshot.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(context_bound = "AsMut<ValueTable>")]
#[rustfmt::skip]
pub struct State {
    #[n(0)] pub detail: Detail,
    #[n(1)] pub nonce: Nonce,
    #[cbor(n(2), with = "shared")] pub start: Arc<Start>,
    #[n(3)] pub created_at: Millis,
    #[n(4)] pub updated_at: Millis,
    #[cbor(n(5), with = "shared")] pub outline: Arc<Vec<OutlineNode>>,
    #[n(6)] pub(super) has_undoable_steps: bool,
    #[n(7)] pub version: Option<Name>,

    #[n(8)] pub owner: Option<Owner>,
    /// When the owner last wrote.
    #[n(9)] pub owner_seen_at: Millis,
    /// How often the run has been taken over from a lost owner since it last made progress.
    #[n(10)] pub recoveries: u32,
    /// Whether the previous owner may have left steps half done.
    #[n(11)] pub was_interrupted: bool,
    #[n(12)] pub was_claimed: bool,
    #[n(13)] pub(super) waiting: bool,
    /// When the run's own work is due, if it has no owner. The summary's time also goes by its outbox and its gates.
    #[n(14)] pub wake_at: Option<Millis>,

    #[n(15)] pub completed: bool,
    #[n(16)] pub output: Option<Stored>,
    #[n(17)] pub cancelled: bool,
    #[n(18)] pub failure: Option<StepFailure>,
    #[n(19)] pub(super) unwinds_after_failure: bool,
    #[n(20)] pub undo: UndoStack,
    #[n(21)] pub undo_failure: Option<StepFailure>,

    #[n(22)] pub branches: Branches,
    #[n(23)] pub steps: Steps,
    #[n(24)] pub questions: Questions,
    #[n(25)] pub events: EventQueues,
    /// The classes whose schema mismatch was accepted.
    #[n(26)] pub opaque: Vec<String>,
    #[n(27)] pub history: Log<HistoryEvent>,
    #[n(28)] pub checkpoints: Log<Checkpoint>,
    #[n(29)] pub tokens: Tokens,
    /// The run that this is a fork of, and its answers that have not been used yet.
    #[n(30)] pub origin: Option<Name>,
    #[cbor(n(31), with = "shared")] pub carried: Arc<Vec<Carried>>,
    /// How many records have been applied, apart from heartbeats.
    #[n(32)] pub records: u64,
    #[n(33)] pub tokens_by_model: Map<Name, Tokens>,

    #[n(34)] pub cancellation: Cancellation,
    /// The gates of which one must have room for the run to go on, and whether there have ever been any.
    #[n(35)] pub limited: Vec<Gate>,
    #[n(36)] pub(super) was_limited: bool,
    /// Whether a lane of a race has steps to undo if it loses.
    #[n(37)] pub(super) has_undoable_race: bool,
    #[n(38)] pub children: Children,
    /// The ids of all children, in the order in which the run decided on them.
    #[n(39)] pub spawned: Log<Name>,
    /// The number of the run's present or next ending, and that of the last one which its parent knows of.
    #[n(40)] pub ending: u64,
    #[n(41)] pub(super) reported: u64,
    #[n(42)] pub(super) is_rate_counted: bool,
}

/// When a run was cancelled, by whom and why. The fields are empty in any other run.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[rustfmt::skip]
pub struct Cancellation {
    #[n(0)] pub at: Millis,
    #[n(1)] pub by: Option<String>,
    #[n(2)] pub reason: Option<String>,
}

impl State {
    /// The state after a run's first entry.
    pub fn begin(first: &Entry) -> Result<Self, Inconsistent> {
        let Some((Record::Started(start), rest)) = first.records.split_first() else {
            return Err(Inconsistent("it does not start a run".into()));
        };
        let mut state = Self {
            detail: Detail::Whole,
            nonce: first.nonce,
            start: Arc::new(Start::clone(start)),
            created_at: first.at,
            updated_at: first.at,
            outline: start.outline.clone().into(),
            has_undoable_steps: start.outline.iter().any(|node| node.undoable == Some(true)),
            version: start.version.clone(),
            owner: None,
            owner_seen_at: first.at,
            recoveries: 0,
            was_interrupted: false,
            was_claimed: false,
            waiting: false,
            wake_at: Some(start.not_before.unwrap_or(0)),
            completed: false,
            output: None,
            cancelled: false,
            failure: None,
            unwinds_after_failure: false,
            undo: UndoStack::default(),
            undo_failure: None,
            branches: Branches::default(),
            steps: Steps::default(),
            questions: Questions::default(),
            events: EventQueues::default(),
            opaque: Vec::new(),
            history: Log::default(),
            checkpoints: Log::default(),
            tokens: Tokens::default(),
            origin: None,
            carried: Arc::default(),
            records: 0,
            tokens_by_model: Map::default(),
            cancellation: Cancellation::default(),
            limited: Vec::new(),
            was_limited: false,
            has_undoable_race: has_undoable_race(&start.outline),
            children: Children::default(),
            spawned: Log::default(),
            ending: 1,
            reported: 0,
            is_rate_counted: false,
        };
        let set = |(key, value): &(Name, Blob)| Write { key: key.clone(), change: Change::Set(value.clone()) };
        state.branches.write(None, &start.inputs.iter().map(set).collect::<Vec<_>>())?;
        rest.iter().try_for_each(|record| state.apply(record, first.at, first.writer))?;
        Ok(state)
    }

    /// Whether the run is being undone or has been, after a cancellation or a failure. It never goes forward again.
    pub fn is_unwinding(&self) -> bool {
        self.cancelled || self.unwinds_after_failure
    }

    /// Whether the steps in this lane will not go forward again, because the run is being undone, the lane has lost, or
    /// it is the `meanwhile` of a question that has closed.
    pub fn has_given_up(&self, lane: Option<&Lane>) -> bool {
        let has_closed = |id: &Name| !self.questions.get(id).is_some_and(Asked::is_open);
        self.is_unwinding() || self.branches.has_lost(lane) || self.branches.questions_around(lane).any(has_closed)
    }

    pub fn is_owned_by(&self, token: u64) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.token == token)
    }

    /// The questions that this step has asked, oldest first.
    pub fn questions_of(&self, step: &str) -> impl DoubleEndedIterator<Item = &Asked> {
        self.steps.get(step).details().questions.iter().filter_map(|id| self.questions.get(id))
    }
}
