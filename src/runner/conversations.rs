//! Finds the workflows and labels that a conversation belongs to, so that pruning can filter by them.
//!
//! A conversation has no workflow or labels of its own. Its journal records those of each run that adds to it, so they
//! are known after the runs have been pruned. A journal without such records is judged by the runs that are still
//! stored.

use std::collections::HashMap;

use minicbor::{Decode, Encode};

use super::{
    StoreClient,
    listing::{PAGE, Skipped},
};
use crate::{
    error::Result,
    journal::{CONVERSATION, CONVERSATION_LABEL, Millis, Name, Record, State, check_labels},
    store::Filter,
    value::Blob,
};

/// The event whose values are the participants. No memory can have this name.
const PARTICIPANTS: &str = "\0participants";

/// The workflow and labels of a run in a conversation.
#[derive(Clone, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Participant {
    #[n(0)] pub workflow: String,
    #[n(1)] pub labels: Vec<(String, String)>,
}

impl Participant {
    fn of(run: &State) -> Self {
        Self { workflow: run.start.workflow.to_string(), labels: run.start.labels.clone() }
    }

    /// Returns the record that adds this participant to a conversation, unless the conversation has it already.
    pub(super) fn note(&self, conversation: Option<&State>) -> Option<Record> {
        let value = Blob::new(minicbor::to_vec(self).expect("writing to memory cannot fail"));
        let is_known = conversation.is_some_and(|state| state.events.unused(PARTICIPANTS).any(|known| *known == value));
        (!is_known).then(|| Record::Sent { event: PARTICIPANTS.into(), value, key: None })
    }

    fn label(&self, name: &str) -> Option<&String> {
        self.labels.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// Whether the participant has another workflow than the filter, or another value for one of its labels. Lacking a
    /// label is no contradiction.
    fn contradicts(&self, filter: &Filter) -> bool {
        !(filter.workflows.is_empty() || filter.workflows.contains(&self.workflow))
            || filter.labels.iter().any(|(name, value)| self.label(name).is_some_and(|own| own != value))
    }

    fn matches(&self, filter: &Filter) -> bool {
        !self.contradicts(filter) && filter.labels.iter().all(|label| self.labels.contains(label))
    }
}

fn noted_participants(conversation: &State) -> Vec<Participant> {
    conversation.events.unused(PARTICIPANTS).filter_map(|value| minicbor::decode(value.bytes()).ok()).collect()
}

/// Returns `None` for an id that was too long and is stored as a digest. Such a journal always records its
/// participants.
fn conversation_id(conversation: &State) -> Option<&str> {
    conversation.start.run_id.strip_prefix(CONVERSATION)?.strip_prefix('/')
}

/// The stored runs that one search has found.
struct ConversationRuns {
    /// The runs by their conversation's id, each with the time of its last change.
    by_conversation: HashMap<String, Vec<(Participant, Millis)>>,
    has_unreadable: bool,
}

impl StoreClient {
    /// Deletes the conversations that `filter.ids` and `filter.updated_before` select, if one of their runs matches the
    /// filter's workflows and labels and none contradicts them.
    ///
    /// Returns how many it deleted, and how many it kept because they are shared or their runs are not known.
    pub async fn prune_conversations(
        &self,
        filter: Filter,
        dry_run: bool,
        skipped: &mut Skipped,
    ) -> Result<(u64, u64)> {
        check_labels(&filter.labels)?;
        let idle = Filter { workflows: vec![CONVERSATION.into()], labels: Vec::new(), ..filter.clone() };
        if filter.workflows.is_empty() && filter.labels.is_empty() {
            return Ok((self.delete_matching(idle, dry_run, skipped).await?, 0));
        }
        // Without an index every search reads all runs, so one search serves all conversations.
        let all_runs = match self.store.index() {
            Some(_) => None,
            None => Some(self.runs_by_conversation(Vec::new(), skipped).await?),
        };
        let (mut pages, mut deleted, mut undecided) = (self.pages(idle.clone()), 0, 0);
        while let Some(page) = pages.next(PAGE, skipped).await? {
            let mut ids: Vec<Name> = Vec::new();
            for conversation in &page {
                let participants = self.participants(conversation, all_runs.as_ref(), skipped).await?;
                let matches = participants.iter().any(|participant| participant.matches(&filter));
                if matches && !participants.iter().any(|participant| participant.contradicts(&filter)) {
                    ids.push(conversation.start.run_id.clone());
                } else if matches || participants.is_empty() {
                    undecided += 1;
                }
            }
            // The age is checked again on deletion, so a conversation that has grown meanwhile is kept.
            if !ids.is_empty() {
                deleted += self.delete_matching(Filter { ids, ..idle.clone() }, dry_run, skipped).await?;
            }
        }
        Ok((deleted, undecided))
    }

    /// Deletes every conversation that a run with the filter's labels belongs to, or has added to.
    pub(super) async fn erase_conversations(&self, filter: &Filter, skipped: &mut Skipped) -> Result<()> {
        let of_runs = self.runs_by_conversation(filter.labels.clone(), skipped).await?.by_conversation;
        let mut pages = self.pages(Filter { workflows: vec![CONVERSATION.into()], ..Filter::default() });
        while let Some(page) = pages.next(PAGE, skipped).await? {
            for conversation in &page {
                let id = conversation_id(conversation);
                let is_named =
                    matches!(&filter.labels[..], [(name, value)] if name == CONVERSATION_LABEL && Some(&**value) == id);
                let has_run = id.is_some_and(|id| of_runs.contains_key(id));
                if is_named || has_run || noted_participants(conversation).iter().any(|it| it.matches(filter)) {
                    self.delete_journal(&conversation.start.run_id).await?;
                }
            }
        }
        Ok(())
    }

    /// Returns none if they are not known, because a run that cannot be read might contradict the others.
    async fn participants(
        &self,
        conversation: &State,
        all_runs: Option<&ConversationRuns>,
        skipped: &mut Skipped,
    ) -> Result<Vec<Participant>> {
        let mut participants = noted_participants(conversation);
        if let Some(id) = conversation_id(conversation) {
            let runs = match all_runs {
                Some(runs) => runs,
                None => &self.runs_by_conversation(vec![(CONVERSATION_LABEL.into(), id.into())], skipped).await?,
            };
            // Without an index the unreadable run may be any conversation's, so recorded participants are trusted.
            if runs.has_unreadable && (all_runs.is_none() || participants.is_empty()) {
                return Ok(Vec::new());
            }
            // Older runs belong to a deleted conversation that had the same id.
            let since =
                runs.by_conversation.get(id).into_iter().flatten().filter(|(_, at)| *at >= conversation.created_at);
            participants.extend(since.map(|(participant, _)| participant.clone()));
        }
        Ok(participants)
    }

    async fn runs_by_conversation(
        &self,
        labels: Vec<(String, String)>,
        skipped: &mut Skipped,
    ) -> Result<ConversationRuns> {
        let (mut pages, mut own) = (self.pages(Filter { labels, ..Filter::default() }), skipped.nested());
        let mut runs: HashMap<_, Vec<_>> = HashMap::new();
        while let Some(page) = pages.next(PAGE, &mut own).await? {
            for run in &page {
                let participant = Participant::of(run);
                if let Some(id) = participant.label(CONVERSATION_LABEL) {
                    runs.entry(id.clone()).or_default().push((participant, run.updated_at));
                }
            }
        }
        let has_unreadable = !own.is_empty();
        skipped.absorb(own);
        Ok(ConversationRuns { by_conversation: runs, has_unreadable })
    }
}
