//! Turns the host's replies into records.

use super::{
    Behaviour, Call, CallKind, Fault, Node, Plan, Reply, Timer, asking, plan::AgentPolicy, planner::Recorder,
    planners::decision_after_test,
};
use crate::{journal::*, value::Blob};

pub fn record_reply(recorder: &mut Recorder, plan: &Plan, call: &Call, reply: Reply) {
    let (node, step, lane) = (&plan.nodes[call.node], call.step.clone(), call.lane.clone());
    let (no_policy, subject) = (AgentPolicy::default(), call.subject(plan));
    let policy = node.spec.behaviour.policy().unwrap_or(&no_policy);
    if recorder.state.steps.get(&step).finished || recorder.state.steps.get(&subject).finished {
        return;
    }
    // A substitute from `on_error` stands for work that was not done.
    let undoable = policy.undoable && !matches!(call.kind, CallKind::Recover(_));
    let is_undo = matches!(call.kind, CallKind::Undo { .. });
    // Once the run unwinds or the lane is given up, only work that now needs undoing is still worth recording.
    if recorder.state.has_given_up(lane.as_ref()) && !is_undo && !(undoable && matches!(reply, Reply::Done { .. })) {
        return;
    }
    let took = took(recorder, call);
    match (reply, &call.kind) {
        (Reply::Again, _) => {}
        (Reply::Done { .. }, CallKind::Undo { step, .. }) => {
            if recorder.state.undo.iter().rev().any(|undo| undo.step == *step) {
                recorder.record(Record::Undone { step: step.clone() });
            }
        }
        (Reply::Done { result, writes }, _) => {
            finish(recorder, node, &subject, &lane, result, writes, Work { undoable, is_declined: false, took });
        }
        (Reply::Declined(result), _) => {
            finish(
                recorder,
                node,
                &subject,
                &lane,
                result,
                Vec::new(),
                Work { undoable: false, is_declined: true, took },
            );
        }
        (Reply::Planned { memo, picks, writes, is_parallel, pinned }, _) => {
            let pick =
                |(child, argument): (usize, _)| Pick { step: plan.stable_name(node.children[child]).clone(), argument };
            if let Some(writes) = admit(recorder, &step, &lane, writes) {
                recorder.record(Record::Planned {
                    step: subject,
                    lane,
                    memo,
                    is_parallel: (is_parallel && picks.len() > 1).then_some(true),
                    picks: picks.into_iter().map(pick).collect(),
                    writes,
                    pinned: Some(pinned).filter(|keys| !keys.is_empty()),
                    took,
                });
            }
        }
        (Reply::Skipped { missing }, _) => {
            recorder.record(Record::Skipped { step: subject, lane, missing: Some(missing) })
        }
        (Reply::Failed { error, fault, expired }, _) => fail(recorder, policy, call, error, fault, expired),
        (Reply::TimedOut, _) => {
            let seconds = call.timeout.unwrap_or(0) as f64 / 1000.0;
            let message = format!(
                "{:?} did not finish within its timeout of {seconds} s; raise timeout= if it needs longer",
                node.name
            );
            let fault = if policy.retry_timeouts { Fault::Retryable } else { Fault::Final };
            fail(recorder, policy, call, ErrorInfo::new("StepTimeout", message), fault, Vec::new());
        }
        (Reply::Chose(arm), _) => recorder.record(Record::Decided { step, lane, choice: Choice::Arm(arm) }),
        (Reply::Tested(met), CallKind::Test { pass, after, ends_pass }) => {
            let choice = decision_after_test(met, *pass, after.clone(), *ends_pass);
            recorder.record(Record::Decided { step, lane, choice });
        }
        (Reply::Items(items, labels), _) => {
            let Behaviour::ForEach { items_key, item_key, index_key, collect, .. } = &node.spec.behaviour else {
                unreachable!("only for_each lists items")
            };
            let (items, items_key) = (ValueSource::Value(items), Some(items_key.clone()));
            let index = index_key.clone().zip(labels).map(|(key, labels)| ItemIndex { key, labels });
            let lanes = Lanes::Items { items, item_key: item_key.clone(), items_key, collect: collect.clone(), index };
            recorder.record(Record::Forked { step, lane, lanes });
        }
        (Reply::Sleep(timer), _) => {
            let until = match timer {
                Timer::For(duration) => recorder.now + duration,
                // The time 0 would mean "at once" to an index, and any time in the past does as well as another.
                Timer::Until(time) => time.max(1),
            };
            recorder.record(Record::Waiting {
                step,
                lane,
                wait: Wait { until: Some(until), event: None, questions: None },
            });
        }
        (Reply::Spawn { run_id, inputs }, _) => recorder.record(Record::Spawned { step, lane, run_id, inputs }),
        (Reply::ChildStarted(report), _) => {
            match (recorder.state.children.get(&step).map(|link| &link.phase), report) {
                (Some(phase), Some(report)) if phase.is_awaited() => {
                    recorder.record(Record::ChildEnded { step, report })
                }
                (Some(Phase::Starting(_) | Phase::Retrying), None) => recorder.record(Record::ChildStarted { step }),
                _ => {}
            }
        }
        (Reply::Ask { draft, writes }, _) => {
            if let Some(writes) = admit(recorder, &step, &lane, writes) {
                asking::ask_for_result(recorder, plan, call, draft, writes);
            }
        }
        (Reply::Paused(asks), _) => asking::pause(recorder, plan, call, asks),
        (Reply::Rejected { reason, again }, _) => {
            asking::reject_result(recorder, call, reason);
            if let Some(draft) = again {
                record_reply(recorder, plan, call, Reply::Ask { draft, writes: Vec::new() });
            }
        }
        (Reply::Tested(_), kind) => unreachable!("a test's result does not answer {kind:?}"),
    }
}

/// Returns how long the call has taken, if it did an agent's work.
fn took(recorder: &Recorder, call: &Call) -> Option<Millis> {
    matches!(call.kind, CallKind::Run | CallKind::Plan(_) | CallKind::Recover(_) | CallKind::Undo { .. })
        .then(|| (recorder.now - call.made_at).max(0))
}

/// What a step's result stands for.
#[derive(Clone, Copy)]
pub struct Work {
    undoable: bool,
    is_declined: bool,
    took: Option<Millis>,
}

impl Work {
    pub const WAIT: Self = Self { undoable: false, is_declined: false, took: None };
}

/// Records a step's result and writes, or else the conflict that forbids them. Returns whether it finished.
pub fn finish(
    recorder: &mut Recorder,
    node: &Node,
    step: &Name,
    lane: &Option<Lane>,
    result: Blob,
    mut writes: Vec<Write>,
    work: Work,
) -> bool {
    let change = Change::Set(result.clone());
    let result = match &node.spec.output_key {
        Some(key) => {
            writes.retain(|write| write.key != *key);
            writes.push(Write { key: key.clone(), change });
            ValueSource::Key(key.clone())
        }
        None => match writes.iter().find(|write| write.change == change) {
            Some(same) => ValueSource::Key(same.key.clone()),
            None => ValueSource::Value(result),
        },
    };
    let Some(writes) = admit(recorder, step, lane, writes) else { return false };
    recorder.record(Record::Done {
        step: step.clone(),
        lane: lane.clone(),
        writes,
        result: Some(result),
        undoable: work.undoable,
        is_declined: work.is_declined.then_some(true),
        took: work.took,
    });
    true
}

pub fn write_conflict(state: &State, step: &Name, lane: &Option<Lane>, writes: &[Write]) -> Option<ErrorInfo> {
    let (key, other) = state.branches.conflict(lane.as_ref(), writes)?;
    let message = format!(
        "{step:?} writes {key:?}, which the parallel branch of {other:?} has written too; give each branch its own \
         key, or have all of them use ctx.scope.append"
    );
    Some(ErrorInfo::new("WriteConflict", message))
}

/// Returns the writes reduced to what changed. If they conflict with a parallel branch, it records a failure and
/// returns `None`.
fn admit(recorder: &mut Recorder, step: &Name, lane: &Option<Lane>, writes: Vec<Write>) -> Option<Vec<Write>> {
    if let Some(error) = write_conflict(recorder.state, step, lane, &writes) {
        recorder.stop(step, error);
        return None;
    }
    let scope = recorder.state.branches.scope(lane.as_ref());
    let shrink = |Write { key, change }| match (change, scope.get(&key)) {
        (Change::Set(new), Some(old)) => Write { key, change: old.change_to(new) },
        (change, _) => Write { key, change },
    };
    Some(writes.into_iter().map(shrink).collect())
}

fn fail(
    recorder: &mut Recorder,
    policy: &AgentPolicy,
    call: &Call,
    error: ErrorInfo,
    fault: Fault,
    expired: Vec<Name>,
) {
    let then = match call.kind {
        CallKind::Run | CallKind::Plan(_) | CallKind::Undo { .. }
            if fault == Fault::Retryable && call.attempt <= policy.retries =>
        {
            let delay = policy.backoff.saturating_mul(1 << (call.attempt - 1).min(40)).min(policy.max_backoff);
            AfterFailure::Retry(recorder.now + delay)
        }
        CallKind::Run | CallKind::Plan(_) if fault != Fault::Fatal && policy.recovers => AfterFailure::Recover,
        _ => AfterFailure::Stop,
    };
    let expired = Some(expired).filter(|ids| !ids.is_empty());
    let (failure, took) = (StepFailure { step: call.step.clone(), error }, took(recorder, call));
    recorder.record(Record::AttemptFailed { failure, then, expired, took });
}
