//! The questions that a run has put to people.

use std::collections::{BTreeMap, HashMap};

use super::{Millis, Name, Question};
use crate::value::Blob;

#[derive(Clone, Debug)]
pub struct Asked {
    pub question: Question,
    pub step: Name,
    pub at: Millis,
    /// Orders a run's questions.
    pub number: u64,
    pub resolution: Resolution,
    /// Why the last answer was not used.
    pub rejected: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Resolution {
    Open,
    Answered(Blob),
    Expired,
    Withdrawn,
}

impl Question {
    /// Whether a person would be shown the same thing.
    pub fn reads_like(&self, other: &Question) -> bool {
        let data = |question: &Question| -> BTreeMap<_, _> {
            question
                .data
                .iter()
                .map(|(key, value)| (key.clone(), value.canonical().unwrap_or_else(|_| value.bytes().to_vec())))
                .collect()
        };
        (&self.prompt, &self.schema, &self.asked_as) == (&other.prompt, &other.schema, &other.asked_as)
            && data(self) == data(other)
    }

    pub fn expiry_message(&self) -> String {
        format!("nobody answered {:?} in time; resume the run to ask again, or give it a default=", self.id)
    }
}

impl Asked {
    pub fn is_overdue(&self, now: Millis) -> bool {
        self.question.deadline.is_some_and(|deadline| now >= deadline)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Questions {
    all: HashMap<Name, Asked>,
    open: BTreeMap<u64, Name>,
    asked_ever: u64,
}

impl Questions {
    pub fn get(&self, id: &str) -> Option<&Asked> {
        self.all.get(id)
    }

    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// The questions that can be answered now, oldest first.
    pub fn answerable(&self, now: Millis) -> impl Iterator<Item = &Asked> {
        self.open.values().map(|id| &self.all[id]).filter(move |asked| !asked.is_overdue(now))
    }

    pub(super) fn ask(&mut self, step: &Name, question: &Question, at: Millis) {
        self.asked_ever += 1;
        let number = self.asked_ever;
        let rejected = self.all.remove(&question.id).and_then(|earlier| {
            self.open.remove(&earlier.number);
            earlier.rejected
        });
        let (question, step) = (question.clone(), step.clone());
        self.open.insert(number, question.id.clone());
        self.all
            .insert(question.id.clone(), Asked { question, step, at, number, resolution: Resolution::Open, rejected });
    }

    pub(super) fn resolve(&mut self, id: &str, resolution: Resolution) -> Option<&mut Asked> {
        let asked = self.all.get_mut(id)?;
        match resolution {
            Resolution::Open => self.open.insert(asked.number, asked.question.id.clone()),
            _ => self.open.remove(&asked.number),
        };
        asked.resolution = resolution;
        Some(asked)
    }

    pub(super) fn withdraw_if_open(&mut self, id: &str) {
        if self.get(id).is_some_and(|asked| asked.resolution == Resolution::Open) {
            self.resolve(id, Resolution::Withdrawn);
        }
    }

    pub(super) fn withdraw_all(&mut self) {
        std::mem::take(&mut self.open).values().for_each(|id| self.withdraw_if_open(id));
    }
}
