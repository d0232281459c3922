//! Steps that wait: for a person, a time or an event.

use crate::{
    engine::{
        Behaviour, Task,
        planner::{Next, Planner, Turn},
        reply::finish,
    },
    journal::{Record, Resolution, Wait},
};

/// What the questions that the step waits for call for. `None` when the step's own code should run.
pub fn await_answer(turn: &mut Turn) -> Option<Next> {
    let (state, now) = (&*turn.log.state, turn.log.now);
    let awaited = || turn.step().details().awaited.iter().filter_map(|id| state.questions.get(id));
    if let Some(overdue) = awaited().find(|asked| asked.resolution == Resolution::Open && asked.is_overdue(now)) {
        return Some(turn.record(Record::Expired { question: overdue.question.id.clone() }));
    }
    let Some(closed) = awaited().find(|asked| asked.resolution != Resolution::Open) else {
        return awaited()
            .next()
            .map(|_| Next::Wait { until: awaited().filter_map(|asked| asked.question.deadline).min() });
    };
    let question = &closed.question;
    if question.asked_as.is_some() {
        return None;
    }
    match (&closed.resolution, &turn.node().spec.behaviour) {
        (Resolution::Answered(answer), _) => Some(Next::Call(Task::Accept {
            question: question.id.clone(),
            answer: answer.clone(),
            answer_type: question.answer_type.clone(),
        })),
        (Resolution::Expired, Behaviour::Human { has_default: true, .. }) => Some(Next::Call(Task::Default)),
        (Resolution::Expired, _) => Some(turn.stop("QuestionExpired", question.expiry_message())),
        (Resolution::Open | Resolution::Withdrawn, _) => None,
    }
}

pub struct Human;

impl Planner for Human {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        await_answer(turn).unwrap_or(Next::Call(Task::Prompt))
    }
}

pub struct Sleep;

impl Planner for Sleep {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        let Behaviour::Sleep { duration } = turn.node().spec.behaviour else {
            unreachable!("only sleeps get this planner")
        };
        let (step, lane) = turn.address();
        match turn.step().details().wait.as_ref().and_then(|wait| wait.until) {
            None => {
                let wait = Wait { until: Some(turn.log.now + duration), event: None, questions: None };
                turn.record(Record::Waiting { step, lane, wait })
            }
            Some(until) if until > turn.log.now => Next::Nap(until),
            Some(_) => turn.record(Record::Done { step, lane, writes: Vec::new(), result: None, undoable: false }),
        }
    }
}

pub struct WaitFor;

impl Planner for WaitFor {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        let node = turn.node();
        let Behaviour::WaitFor { event, timeout, has_default } = &node.spec.behaviour else {
            unreachable!("only wait_for gets this planner")
        };
        let ((step, lane), now) = (turn.address(), turn.log.now);
        let recorded = turn.step().details().wait.as_ref();
        let until = recorded.map_or(timeout.map(|timeout| now + timeout), |wait| wait.until);
        let wait = Wait { until, event: Some(event.clone()), questions: None };
        if recorded != Some(&wait) {
            return turn.record(Record::Waiting { step, lane, wait });
        }
        match turn.log.state.events.next(event).cloned() {
            // What counts is when the event was sent, not when an owner came to look.
            Some((value, sent_at)) if until.is_none_or(|until| sent_at <= until) => {
                if finish(turn.log, node, &step, &lane, value, Vec::new(), false) {
                    turn.log.record(Record::Received { event: event.clone() });
                }
                Next::Again
            }
            _ if until.is_none_or(|until| now < until) => Next::Wait { until },
            _ if *has_default => Next::Call(Task::Default),
            _ => turn.stop(
                "StepTimeout",
                format!(
                    "the event {event:?} did not come in time; resume the run to wait again, or give it a default="
                ),
            ),
        }
    }
}
