//! Starts a step's child run. A caller of `run` or `resume` also executes it, unless a worker does.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use super::{Action, Host, Intent, NewRun, Stopper, StoreClient, Task, retry};
use crate::{
    engine::{Fault, Plan, Reply},
    error::{Error, Result, catch_panic},
    journal::{ChildLink, ErrorInfo, Name, Parent, Phase, Quota, Report, State},
};

/// The most ancestors that a run can have.
const DEEPEST: u32 = 32;
/// How often a caller looks whether the worker that has its child has died.
const TAKEOVER_POLL: Duration = Duration::from_secs(1);

/// What it takes to execute child runs in place.
#[derive(Clone)]
pub(super) struct ChildDriver {
    pub client: StoreClient,
    pub host: Arc<dyn Host>,
    pub stopper: Stopper,
}

fn failed(class: &str, message: String) -> Reply {
    Reply::Failed { error: ErrorInfo::new(class, message), fault: Fault::Fatal, expired: Vec::new() }
}

impl ChildDriver {
    /// Answers a task of the kind `Child`. The future is boxed, since a child may have children.
    pub fn answer(self, task: Task, link: ChildLink, drives: bool) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            match catch_panic(self.reply_to(&task, &link, drives)).await {
                Ok(reply) => task.reply(reply),
                Err(Error::NoSuchRun(_)) => {
                    let report = Report::of_deleted(&link.run_id, self.client.world.now());
                    task.reply(Reply::ChildStarted(Some(Box::new(report))));
                }
                Err(Error::RunConflict(message)) => task.reply(failed("RunConflict", message)),
                Err(Error::InvalidArgument(message)) => task.reply(failed("InvalidArgument", message)),
                Err(Error::InvalidWorkflow(message)) => task.reply(failed("InvalidWorkflow", message)),
                Err(error) => task.give_up(error),
            }
        })
    }

    async fn reply_to(&self, task: &Task, link: &ChildLink, drives: bool) -> Result<Reply> {
        let (client, plan) = (&self.client, task.context.plan.child_plan(task.call.node));
        let plan = plan.ok_or_else(|| Error::Internal("a child step has no workflow".into()))?;
        let action = match &link.phase {
            Phase::Starting(inputs) => {
                let new_run = NewRun {
                    inputs: Some(inputs.clone()),
                    labels: task.context.start.labels.clone(),
                    priority: task.context.start.priority.unwrap_or(0),
                    not_before: None,
                    parent: Some(parent_of(task)?),
                };
                Action::Start(plan.clone(), new_run)
            }
            Phase::Retrying => Action::Retry { child: Some((task.context.nonce, task.call.step.clone(), link.ending)) },
            _ => Action::Notify(task.context.nonce, Vec::new()),
        };
        let mut state = retry(client.store.retry_deadline(), || client.act(&link.run_id, &action)).await?;
        if !state.is_child_of(task.context.nonce, &task.call.step) {
            // The child was deleted, and its id has been used again.
            return Err(Error::NoSuchRun(link.run_id.to_string()));
        }
        if drives && (!state.is_over() || state.has_outbox()) {
            state = self.drive(&plan, &link.run_id, task).await?.unwrap_or(state);
        }
        Ok(Reply::ChildStarted(client.report_of(&state).await?.map(Box::new)))
    }

    /// Executes the child until it ends or waits. Returns `None` if the parent loses interest while a worker has it.
    async fn drive(&self, plan: &Arc<Plan>, run_id: &Name, task: &Task) -> Result<Option<State>> {
        let Self { client, host, stopper } = self;
        while !task.is_revoked() && !stopper.is_stopping() {
            let intent = Intent::Child { is_concurrent: task.call.concurrent };
            match client.drive(plan, run_id, intent, host.clone(), stopper.clone()).await {
                Err(Error::RunBusy(_)) => client.wait_while_owned(run_id, TAKEOVER_POLL).await?,
                // A worker has put it behind a gate, or a report has come in since its last step.
                Ok(state) if !state.is_over() && client.is_due(&state) => {}
                outcome => return outcome.map(Some),
            }
        }
        Ok(None)
    }

    fn undo(self, plan: Arc<Plan>, run_id: Name) -> BoxFuture<'static, Result<State>> {
        let (Self { client, host, stopper }, intent) = (self, Intent::Child { is_concurrent: false });
        Box::pin(async move { catch_panic(client.drive(&plan, &run_id, intent, host, stopper)).await })
    }

    /// Undoes the children that the run has cancelled, so far as no other owner does. Returns whether it has any.
    pub async fn undo_cancelled(&self, plan: &Plan, state: &State) -> Result<bool> {
        let Self { client, stopper, .. } = self;
        let cancelled: Vec<_> = state.children.iter().filter(|(_, link)| link.phase.is_given_up()).collect();
        for (step, link) in &cancelled {
            let child = client.refresh(&link.run_id, None).await?;
            let is_ours =
                child.is_some_and(|child| child.state.is_child_of(state.nonce, step) && child.state.is_unwinding());
            let child_plan = plan.find(step.split_indices().0).and_then(|node| plan.child_plan(node));
            if let (Some(child_plan), true) = (child_plan, is_ours && !stopper.is_stopping()) {
                // It is a task of its own, since each generation would otherwise add to this one's stack.
                let mut undoing = JoinSet::new();
                undoing.spawn(self.clone().undo(child_plan, link.run_id.clone()));
                match undoing.join_next().await.expect("there is one task").expect("it catches its panics") {
                    Ok(_) | Err(Error::RunBusy(_) | Error::NoSuchRun(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(!cancelled.is_empty())
    }
}

fn parent_of(Task { call, context, .. }: &Task) -> Result<Parent> {
    let depth = context.start.parent.as_ref().map_or(0, |parent| parent.depth) + 1;
    if depth > DEEPEST {
        return Err(Error::InvalidWorkflow(format!(
            "child runs nest more than {DEEPEST} deep at {:?} of {:?}, which may be starting itself without end; \
             put that step in a when() that ends the recursion, or use loop()",
            call.step,
            context.plan.workflow()
        )));
    }
    let quota = call.fork_around().map(|(fork, concurrency)| {
        Quota::new(fork.clone(), &[&hex::encode(context.nonce.0), fork], concurrency as u32, false)
    });
    let is_collected = call.collected || context.start.parent.as_ref().is_some_and(|parent| parent.is_collected);
    let (run_id, step) = (context.start.run_id.clone(), call.step.clone());
    Ok(Parent { run_id, nonce: context.nonce, step, depth, quota, is_collected })
}
