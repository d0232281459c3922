//! Steps that wait: for a person, a time or an event.

use crate::{
    engine::{
        Behaviour, CallKind,
        planner::{Next, Planner, PlannerContext},
        reply::{Work, finish},
    },
    journal::{Record, Resolution, Wait},
};

/// Decides what a step does about the questions and the `ctx.sleep` that it waits for. `None` means that the
/// step's own code should run.
pub fn await_answer(context: &mut PlannerContext) -> Option<Next> {
    let (state, now) = (&*context.recorder.state, context.recorder.now);
    let awaited = || context.step().details().awaited.iter().filter_map(|id| state.questions.get(id));
    if let Some(overdue) = awaited().find(|asked| asked.resolution == Resolution::Open && asked.is_overdue(now)) {
        return Some(context.record(Record::Expired { question: overdue.question.id.clone() }));
    }
    let Some(closed) = awaited().find(|asked| asked.resolution != Resolution::Open) else {
        let deadline = awaited().filter_map(|asked| asked.question.deadline).min();
        return match context.step().details().wait.as_ref().and_then(|wait| wait.until) {
            Some(timer) if timer <= now => None,
            Some(timer) if deadline.is_none_or(|deadline| timer <= deadline) => Some(Next::Sleep(timer)),
            _ => awaited().next().map(|_| Next::Wait { until: deadline }),
        };
    };
    let question = &closed.question;
    if question.asked_as.is_some() {
        return None;
    }
    if let Some(wait) = context.await_earlier(closed.closed_at().unwrap_or(now)) {
        return Some(wait);
    }
    match (&closed.resolution, &context.node().spec.behaviour) {
        (Resolution::Answered(answer), _) => Some(Next::Call(CallKind::Accept {
            answer: answer.clone(),
            answer_type: question.answer_type.clone(),
            by: closed.by.clone(),
        })),
        (Resolution::Expired, Behaviour::Human { has_default: true, .. }) => Some(Next::Call(CallKind::Default)),
        (Resolution::Expired, _) => Some(context.stop("QuestionExpired", question.expiry_message())),
        (Resolution::Open | Resolution::Withdrawn, _) => None,
    }
}

pub struct Human;

impl Planner for Human {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        await_answer(context).unwrap_or(Next::Call(CallKind::Prompt))
    }
}

pub struct Sleep;

impl Planner for Sleep {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let Behaviour::Sleep { duration } = context.node().spec.behaviour else {
            unreachable!("only sleeps get this planner")
        };
        let (step, lane) = context.address();
        match context.step().details().wait.as_ref().and_then(|wait| wait.until) {
            None => {
                let Some(duration) = duration else { return Next::Call(CallKind::Time) };
                let wait = Wait { until: Some(context.recorder.now + duration), event: None, questions: None };
                context.record(Record::Waiting { step, lane, wait })
            }
            Some(until) if until > context.recorder.now => Next::Sleep(until),
            Some(until) => context.await_earlier(until).unwrap_or_else(|| {
                context.record(Record::Done {
                    step,
                    lane,
                    writes: Vec::new(),
                    result: None,
                    undoable: false,
                    is_declined: None,
                    took: None,
                })
            }),
        }
    }
}

pub struct WaitFor;

impl Planner for WaitFor {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let node = context.node();
        let Behaviour::WaitFor { event, timeout, has_default } = &node.spec.behaviour else {
            unreachable!("only wait_for gets this planner")
        };
        let ((step, lane), now) = (context.address(), context.recorder.now);
        let recorded = context.step().details().wait.as_ref();
        let until = recorded.map_or(timeout.map(|timeout| now + timeout), |wait| wait.until);
        let wait = Wait { until, event: Some(event.clone()), questions: None };
        if recorded != Some(&wait) {
            return context.record(Record::Waiting { step, lane, wait });
        }
        match context.recorder.state.events.next(event).cloned() {
            // The deadline applies to when the event was sent, not to when an owner read it.
            Some((value, sent_at)) if until.is_none_or(|until| sent_at <= until) => {
                if let Some(wait) = context.await_earlier(sent_at) {
                    return wait;
                }
                if finish(context.recorder, node, &step, &lane, value, Vec::new(), Work::WAIT) {
                    context.recorder.record(Record::Received {
                        event: event.clone(),
                        lane: lane.filter(|_| context.occurrence.race.is_some()),
                    });
                }
                Next::Again
            }
            _ if until.is_none_or(|until| now < until) => Next::Wait { until },
            _ if *has_default => context.await_earlier(until.unwrap_or(now)).unwrap_or(Next::Call(CallKind::Default)),
            _ => context.stop(
                "StepTimeout",
                format!(
                    "the event {event:?} did not come in time; resume the run to wait again, or give it a default="
                ),
            ),
        }
    }
}
