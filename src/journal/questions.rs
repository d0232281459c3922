//! The questions that a run has put to people.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::{Millis, Name, Question, digests::Digests, is_same_person, lazy_map::LazyMap};
use crate::value::Blob;

#[derive(Clone, Debug, Encode, Decode)]
#[rustfmt::skip]
pub struct Asked {
    #[n(0)] pub question: Question,
    #[n(1)] pub step: Name,
    #[n(2)] pub at: Millis,
    /// Orders a run's questions.
    #[n(3)] pub number: u64,
    #[n(4)] pub resolution: Resolution,
    /// Why the last answer was not used.
    #[n(5)] pub rejected: Option<String>,
    #[n(6)] pub answered_at: Millis,
    /// Who gave the answer. It is empty if no name was given, and has several under a quorum.
    #[n(7)] pub by: Vec<String>,
    /// The latest answer of each person, of those that did not close the question.
    #[n(8)] pub votes: Vec<Vote>,
    /// The last answer that was not used, and who gave it.
    #[n(9)] pub rejected_answer: Option<(Blob, Vec<String>)>,
}

#[derive(Clone, Debug, Encode, Decode)]
#[rustfmt::skip]
pub struct Vote {
    #[n(0)] pub by: String,
    #[n(1)] pub value: Blob,
    #[n(2)] pub at: Millis,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum Resolution {
    #[n(0)] Open,
    #[n(1)] Answered(#[n(0)] Blob),
    #[n(2)] Expired,
    #[n(3)] Withdrawn,
}

impl Question {
    /// Whether a person would be shown the same thing.
    pub fn reads_like(&self, other: &Question) -> bool {
        let canonical = |value: &Blob| value.canonical().unwrap_or_else(|_| value.bytes().to_vec());
        let shown = |question: &Question| {
            let data: BTreeMap<_, _> =
                question.data.iter().map(|(key, value)| (key.clone(), canonical(value))).collect();
            (data, question.form.as_ref().and_then(|form| form.initial.as_ref()).map(canonical), question.quorum())
        };
        (&self.prompt, &self.schema, &self.asked_as) == (&other.prompt, &other.schema, &other.asked_as)
            && shown(self) == shown(other)
    }

    pub fn quorum(&self) -> u32 {
        self.form.as_ref().and_then(|form| form.quorum).unwrap_or(1)
    }

    pub fn values(&self) -> impl Iterator<Item = &Blob> {
        let in_form = self.form.iter().flat_map(|form| form.initial.iter().chain(&form.default));
        self.data.iter().map(|(_, value)| value).chain(in_form)
    }

    pub fn expiry_message(&self) -> String {
        format!("nobody answered {:?} in time; resume the run to ask again, or give it a default=", self.id)
    }
}

impl Asked {
    pub fn is_open(&self) -> bool {
        self.resolution == Resolution::Open
    }

    pub fn answer(&self) -> Option<&Blob> {
        if let Resolution::Answered(answer) = &self.resolution { Some(answer) } else { None }
    }

    /// Returns when the question was answered or ran out of time.
    pub fn closed_at(&self) -> Option<Millis> {
        match self.resolution {
            Resolution::Answered(_) => Some(self.answered_at),
            Resolution::Expired => self.question.deadline,
            Resolution::Open | Resolution::Withdrawn => None,
        }
    }

    pub fn is_overdue(&self, now: Millis) -> bool {
        self.question.deadline.is_some_and(|deadline| now >= deadline)
    }

    pub(super) fn vote(&mut self, vote: Vote) {
        self.votes.retain(|earlier| !is_same_person(&earlier.by, &vote.by));
        self.votes.push(vote);
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Blob> {
        let Question { data, form, .. } = &mut self.question;
        let in_form = form.iter_mut().flat_map(|form| form.initial.iter_mut().chain(&mut form.default));
        let answer = if let Resolution::Answered(answer) = &mut self.resolution { Some(answer) } else { None };
        let answers = self
            .votes
            .iter_mut()
            .map(|vote| &mut vote.value)
            .chain(answer)
            .chain(self.rejected_answer.iter_mut().map(|(value, _)| value));
        data.iter_mut().map(|(_, value)| value).chain(in_form).chain(answers)
    }
}

#[derive(Clone, Debug, Default, Encode, Decode)]
#[rustfmt::skip]
pub struct Questions {
    #[n(0)] all: LazyMap<Asked>,
    #[n(1)] open: u64,
    /// The ids of the questions that have been trimmed away. No later question may take one.
    #[n(2)] trimmed: Digests,
    #[n(3)] asked_ever: u64,
}

impl Questions {
    pub fn get(&self, id: &str) -> Option<&Asked> {
        self.all.get(id)
    }

    pub fn was_trimmed(&self, id: &str) -> bool {
        self.trimmed.contains(&[id])
    }

    pub fn any_open(&self) -> bool {
        self.open > 0
    }

    /// The questions that can be answered now, oldest first.
    pub fn answerable(&self, now: Millis) -> impl Iterator<Item = &Asked> {
        let mut open: Vec<_> = self.iter_open().filter(|asked| !asked.is_overdue(now)).collect();
        open.sort_by_key(|asked| asked.number);
        open.into_iter()
    }

    pub fn iter_open(&self) -> impl Iterator<Item = &Asked> {
        self.all.iter().map(|(_, asked)| asked).filter(|asked| asked.is_open()).take(self.open as usize)
    }

    pub(super) fn ask(&mut self, step: &Name, question: &Question, at: Millis) {
        let earlier = self.all.get(&question.id);
        self.open += u64::from(!earlier.is_some_and(Asked::is_open));
        self.asked_ever += 1;
        let asked = Asked {
            question: question.clone(),
            step: step.clone(),
            at,
            number: self.asked_ever,
            resolution: Resolution::Open,
            rejected: earlier.and_then(|earlier| earlier.rejected.clone()),
            rejected_answer: earlier.and_then(|earlier| earlier.rejected_answer.clone()),
            answered_at: 0,
            by: Vec::new(),
            votes: Vec::new(),
        };
        *self.all.entry(&question.id) = Some(asked);
    }

    pub(super) fn get_mut(&mut self, id: &Name) -> Option<&mut Asked> {
        self.all.entry(id).as_mut()
    }

    pub(super) fn resolve(&mut self, id: &Name, resolution: Resolution) -> Option<&mut Asked> {
        let asked = self.all.entry(id).as_mut()?;
        self.open -= u64::from(asked.is_open());
        asked.resolution = resolution;
        self.open += u64::from(asked.is_open());
        Some(asked)
    }

    pub(super) fn withdraw_if_open(&mut self, id: &Name) {
        if self.get(id).is_some_and(Asked::is_open) {
            self.resolve(id, Resolution::Withdrawn);
        }
    }

    pub(super) fn withdraw_all(&mut self) {
        self.clone().iter_open().for_each(|asked| self.withdraw_if_open(&asked.question.id));
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(&Asked) -> bool) {
        self.all = self.all.filter_map(|id, asked| {
            if !keeps(asked) {
                self.trimmed.insert(&[id]);
            }
            keeps(asked).then(|| asked.clone())
        });
    }

    /// Keeps the chosen questions, with placeholders for their large values. An overview asks nothing, so it does not
    /// need the ids of the others.
    pub(super) fn reduce_to_overview(&mut self, keeps: impl Fn(&Asked) -> bool) {
        self.trimmed = Digests::default();
        self.all = self.all.filter_map(|_, asked| {
            let mut asked = keeps(asked).then(|| asked.clone())?;
            asked.values_mut().for_each(|value| *value = value.small_or_placeholder());
            Some(asked)
        });
    }
}
