//! Answers the questions of many runs, once all the answers have been checked.

use futures_util::{StreamExt, stream};
use indexmap::IndexMap;

use super::{Action, Answer, Proposal, StoreClient, outbox::CONCURRENT_ACTIONS};
use crate::{
    error::{Error, Result},
    journal::{Detail, Name, check_text},
};

/// The runs whose answers were not recorded, each with its first error.
pub type RefusedRuns = Vec<(Name, Error)>;

impl StoreClient {
    /// Returns whether the check passed, and the refusals. After a check that failed, nothing has been recorded. After
    /// one that passed, the answers of all other runs have been.
    pub async fn answer_many(&self, answers: Vec<(Name, Answer)>) -> (bool, RefusedRuns) {
        let mut by_run = IndexMap::<Name, Vec<Answer>>::new();
        answers.into_iter().for_each(|(run_id, answer)| by_run.entry(run_id).or_default().push(answer));
        let actions: Vec<_> = by_run.into_iter().map(|(run_id, answers)| (run_id, Action::Answer(answers))).collect();
        let refusals = self.for_each_run(&actions, false).await;
        if refusals.is_empty() { (true, self.for_each_run(&actions, true).await) } else { (false, refusals) }
    }

    /// Stops at a failure of the store, which would otherwise be waited out for each run.
    async fn for_each_run(&self, actions: &[(Name, Action)], records: bool) -> RefusedRuns {
        let outcomes = stream::iter(0..actions.len()).map(|at| async move {
            let (run_id, action) = &actions[at];
            let outcome = if records {
                self.act(run_id, action).await.map(drop)
            } else {
                self.check_action(run_id, action).await
            };
            (at, outcome)
        });
        let (mut outcomes, mut refusals) = (outcomes.buffered(CONCURRENT_ACTIONS), RefusedRuns::new());
        while let Some((at, outcome)) = outcomes.next().await {
            match outcome {
                Err(error) if error.is_store_failure() => {
                    refusals.extend(actions[at..].iter().map(|(run_id, _)| (run_id.clone(), error.clone())));
                    break;
                }
                outcome => refusals.extend(outcome.err().map(|error| (actions[at].0.clone(), error))),
            }
        }
        refusals
    }

    async fn check_action(&self, run_id: &Name, action: &Action) -> Result<()> {
        check_text("a run's id", run_id)?;
        for detail in [Detail::Overview, Detail::Whole] {
            if let Proposal::Ready(..) = self.propose(run_id, action, self.read(run_id, detail).await?)? {
                break;
            }
        }
        Ok(())
    }
}
