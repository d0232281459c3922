//! What has been recorded about each step.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use super::{
    AfterFailure, Choice, ErrorInfo, Lane, Name, Pick, Stored, Tokens, Wait, lazy_map::LazyMap, map::Map,
    value_table::ValueTable,
};
use crate::value::Blob;

#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(context_bound = "AsMut<ValueTable>")]
#[rustfmt::skip]
pub struct Step {
    #[n(0)] pub finished: bool,
    #[n(1)] pub skipped: bool,
    /// The positions of the step's first and latest progress among the run's records. Failures are not progress.
    #[n(2)] pub span: Option<(u64, u64)>,
    #[n(3)] pub lane: Option<Lane>,
    /// Whether an accepted change moved or removed the step.
    #[n(4)] pub displaced: bool,
    #[n(5)] details: Option<Box<Details>>,
}

/// The fields that most steps never need. They are boxed to keep a step small.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(context_bound = "AsMut<ValueTable>")]
#[rustfmt::skip]
pub struct Details {
    #[n(0)] pub failures: u32,
    /// The count of all failures, which resuming does not reset.
    #[n(1)] pub failures_ever: u32,
    #[n(2)] pub failure: Option<(ErrorInfo, AfterFailure)>,
    #[n(3)] pub notes: Notes,
    #[n(4)] pub questions: Vec<Name>,
    /// The step goes on when one of these questions is no longer open.
    #[n(5)] pub awaited: Vec<Name>,
    #[n(6)] pub wait: Option<Wait>,
    #[n(7)] pub choice: Option<Choice>,
    /// A loop's latest pass, or the present or next pass of a `meanwhile`.
    #[n(8)] pub pass: u32,
    /// A fork's number of lanes. `abandoned` holds those whose failure was collected.
    #[n(9)] pub lanes: Option<u32>,
    #[n(10)] pub abandoned: BTreeSet<u32>,
    /// A planner's rounds by their numbers. An overview has only their count.
    #[n(11)] pub rounds: Rounds,
    #[n(12)] pub rounds_ever: u32,
    /// Tokens that the history does not show yet.
    #[n(13)] pub unlogged: Option<Tokens>,
    /// How many of the abandoned items no longer count against `max_failures`, because the run was resumed since.
    #[n(14)] pub forgiven: u32,
}

/// What `ctx.once` has recorded: each name's place in the order of first recording, and its value.
pub type Notes = Map<Name, (usize, Blob)>;
pub type Rounds = Map<u32, Round>;

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(context_bound = "AsMut<ValueTable>")]
#[rustfmt::skip]
pub struct Round {
    #[n(0)] pub memo: Blob,
    #[n(1)] pub picks: Vec<Pick>,
    /// The results of the picks that have ended. Those of a parallel round come all at once.
    #[n(2)] pub results: Vec<LastResult>,
    #[n(3)] pub is_parallel: bool,
    #[n(4)] pub pinned: Vec<(Name, Stored)>,
    /// The keys that several picks of a parallel round wrote, other than by appending.
    #[n(5)] pub conflicts: Vec<Name>,
}

/// The result of the latest step in a lane.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(context_bound = "AsMut<ValueTable>")]
#[rustfmt::skip]
pub struct LastResult {
    /// A step that was skipped leaves no value.
    #[n(0)] pub value: Option<Stored>,
    /// Whether the value stands for work that was not done.
    #[n(1)] pub is_declined: bool,
    /// The arguments with which a tool was called, if a person changed them.
    #[n(2)] pub changed_arguments: Option<Blob>,
}

impl Step {
    pub fn details(&self) -> &Details {
        static NONE: std::sync::LazyLock<Details> = std::sync::LazyLock::new(Details::default);
        self.details.as_deref().unwrap_or(&NONE)
    }

    pub(super) fn details_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    pub fn has_stopped(&self) -> bool {
        !self.finished && matches!(self.details().failure, Some((_, AfterFailure::Stop)))
    }

    pub(super) fn without_details(&self) -> Self {
        Self { details: None, lane: self.lane.clone(), ..*self }
    }

    /// Returns what an overview needs to tell when the step's questions close and its wait ends, if it needs anything.
    pub(super) fn overview(&self) -> Option<Self> {
        let Details { failure, questions, awaited, wait, rounds_ever, .. } = self.details();
        if self.finished || (questions.is_empty() && awaited.is_empty() && wait.is_none() && *rounds_ever == 0) {
            return None;
        }
        let details = Details {
            failure: failure.as_ref().map(|(_, then)| (ErrorInfo::new("", String::new()), *then)),
            questions: questions.clone(),
            awaited: awaited.clone(),
            wait: wait.clone(),
            rounds_ever: *rounds_ever,
            ..Details::default()
        };
        Some(Self { details: Some(details.into()), ..Self::default() })
    }
}

#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(transparent)]
pub struct Steps(LazyMap<Step>);

impl Steps {
    /// A step with no records reads as an empty one.
    pub fn get(&self, id: &str) -> &Step {
        static UNRECORDED: Step =
            Step { finished: false, skipped: false, span: None, lane: None, displaced: false, details: None };
        self.0.get(id).unwrap_or(&UNRECORDED)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Step)> {
        self.0.iter()
    }

    pub(super) fn is_under_way(&self, id: &str) -> bool {
        self.0.get(id).is_some_and(|step| !step.finished)
    }

    pub(super) fn filter_map(&self, change: impl FnMut(&Name, &Step) -> Option<Step>) -> Self {
        Self(self.0.filter_map(change))
    }

    pub(super) fn entry(&mut self, id: &Name) -> &mut Step {
        self.0.entry(id).get_or_insert_default()
    }

    pub(super) fn advance(&mut self, id: &Name, lane: &Option<Lane>, position: u64) -> &mut Step {
        let step = self.entry(id);
        step.span = Some((step.span.map_or(position, |(first, _)| first), position));
        step.lane.clone_from(lane);
        step
    }

    pub(super) fn forget(&mut self, id: &Name) {
        *self.0.entry(id) = None;
    }
}
