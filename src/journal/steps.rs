//! What has been recorded about each step.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use indexmap::IndexMap;

use super::{AfterFailure, Choice, ErrorInfo, Lane, Name, Pick, Stored, Tokens, Wait};
use crate::value::Blob;

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub finished: bool,
    pub skipped: bool,
    /// The positions of the step's first and latest progress among the run's records. Failures are not progress.
    pub span: Option<(u64, u64)>,
    pub lane: Option<Lane>,
    /// Whether an accepted change moved or removed the step.
    pub displaced: bool,
    details: Option<Box<Details>>,
}

/// The fields that most steps never need. They are boxed to keep a step small.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub failures: u32,
    /// The count of all failures, which resuming does not reset.
    pub failures_ever: u32,
    pub failure: Option<(ErrorInfo, AfterFailure)>,
    pub notes: IndexMap<Name, Blob>,
    pub questions: Vec<Name>,
    /// The step goes on when one of these questions is no longer open.
    pub awaited: Vec<Name>,
    pub wait: Option<Wait>,
    pub choice: Option<Choice>,
    /// A loop's latest pass.
    pub pass: u32,
    /// A fork's number of lanes. `abandoned` holds those whose failure was collected.
    pub lanes: Option<u32>,
    pub abandoned: HashSet<u32>,
    pub rounds: Vec<Arc<Round>>,
    /// Tokens that the history does not show yet.
    pub unlogged: Option<Tokens>,
}

#[derive(Clone, Debug)]
pub struct Round {
    pub memo: Blob,
    pub picks: Vec<Pick>,
    /// The results of the picks that have ended. A pick that was skipped has none.
    pub results: Vec<Option<Stored>>,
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
}

#[derive(Clone, Debug, Default)]
pub struct Steps(HashMap<Name, Step>);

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

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Step> {
        self.0.values_mut()
    }

    pub(super) fn entry(&mut self, id: &Name) -> &mut Step {
        self.0.entry(id.clone()).or_default()
    }

    pub(super) fn advance(&mut self, id: &Name, lane: &Option<Lane>, position: u64) -> &mut Step {
        let step = self.entry(id);
        step.span = Some((step.span.map_or(position, |(first, _)| first), position));
        step.lane.clone_from(lane);
        step
    }

    pub(super) fn forget(&mut self, id: &str) {
        self.0.remove(id);
    }
}
