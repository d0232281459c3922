//! Finds out whether today's code still fits a run, before a claim or for a check of all unfinished runs.

use std::sync::Arc;

use super::{
    Host, StoreClient,
    listing::{PAGE, Skipped},
};
use crate::{
    engine::{Audit, Plan},
    error::{Error, Result},
    journal::{Detail, Name, State, Status},
    store::Filter,
};

/// A run that today's code no longer fits.
#[derive(serde::Serialize)]
pub struct Changed {
    pub run_id: Name,
    pub problems: Vec<String>,
}

impl StoreClient {
    /// Compares the code with the run. Returns the audit, every way in which the code does not fit, and the classes
    /// whose stored values do not fit.
    pub(super) async fn examine(
        &self,
        plan: &Plan,
        state: &State,
        host: &dyn Host,
    ) -> Result<(Audit, Vec<String>, Vec<String>)> {
        let audit = Audit::of(plan, state);
        let mut problems = audit.problems.clone();
        if plan.version() != state.version.as_ref() {
            let show =
                |version: Option<&Name>| version.map_or("no version".into(), |version| format!("version {version:?}"));
            problems.insert(
                0,
                format!(
                    "it is pinned to {}, and this workflow has {}",
                    show(state.version.as_ref()),
                    show(plan.version())
                ),
            );
        }
        let mut values = state.branches.live_values();
        values.retain(|(_, value)| value.has_classes());
        let mismatches = if values.is_empty() {
            Vec::new()
        } else {
            host.schema_mismatches(plan, values, state.opaque.clone()).await?
        };
        problems.extend(mismatches.iter().map(|mismatch| {
            format!("the value of {:?} no longer fits {}: {}", mismatch.key, mismatch.class, mismatch.reason)
        }));
        Ok((audit, problems, mismatches.into_iter().map(|mismatch| mismatch.class).collect()))
    }

    /// The unfinished runs of this workflow and version that resuming would refuse. An unreadable run that may be one
    /// of them is among them.
    pub async fn check(&self, plan: &Arc<Plan>, host: &dyn Host) -> Result<Vec<Changed>> {
        let statuses = vec![Status::Queued, Status::Running, Status::Waiting, Status::Compensating, Status::Failed];
        let mut pages =
            self.pages(Filter { statuses, workflows: plan.workflow_names().cloned().collect(), ..Filter::default() });
        let (mut changed, mut skipped) = (Vec::new(), Skipped::default());
        while let Some(page) = pages.next(PAGE, &mut skipped).await? {
            let can_go_on = |state: &&State| !(state.is_unwinding() && state.status().has_ended());
            for state in page.iter().filter(can_go_on).filter(|state| state.version.as_ref() == plan.version()) {
                let problems = self.problems(plan, state.clone(), host).await?;
                if !problems.is_empty() {
                    changed.push(Changed { run_id: state.start.run_id.clone(), problems });
                }
            }
        }
        let unread = |(run_id, error): (Name, Error)| Changed { run_id, problems: vec![error.to_string()] };
        changed.extend(skipped.causes.into_iter().map(unread));
        Ok(changed)
    }

    async fn problems(&self, plan: &Arc<Plan>, mut state: State, host: &dyn Host) -> Result<Vec<String>> {
        loop {
            let resolved = plan.for_run(&state.outline);
            let needed = detail_to_examine(&resolved, &state);
            if state.detail >= needed {
                return Ok(self.examine(&resolved, &state, host).await?.1);
            }
            match self.read(&state.start.run_id, needed).await {
                Ok(Some(journal)) => state = journal.state,
                Ok(None) => return Ok(Vec::new()),
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => return Ok(vec![error.to_string()]),
            }
        }
    }
}

/// Returns the least detail by which the plan can be compared with the run. An overview has no outline, so
/// the live state that is read next may show that still more is needed.
pub(super) fn detail_to_examine(plan: &Plan, state: &State) -> Detail {
    let is_replanned = state.detail == Detail::Live && plan.outline() != *state.outline;
    if is_replanned { Detail::Whole } else { state.detail_to_execute() }
}

pub(super) fn workflow_changed(run_id: &str, problems: &[String]) -> Error {
    const SHOWN: usize = 5;
    let more = problems.len().checked_sub(SHOWN + 1).map_or(String::new(), |more| format!("; and {} more", more + 1));
    Error::WorkflowChanged(format!(
        "the code no longer fits run {run_id:?}: {}{more}. Nothing was changed. Declare a rename with renamed_from=, \
         keep the old definition under its version=, or call resume({run_id:?}, accept_changes=True)",
        problems[..problems.len().min(SHOWN)].join("; ")
    ))
}
