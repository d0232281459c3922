//! Runs a step's `meanwhile` while its question is open.
//!
//! Each opening of the question is a pass, in a fork of one lane. When the question closes, the pass is stopped and its
//! fork is closed before the step's own planner goes on. So the question cannot open again during a pass.

use super::{under_way::add_steps_under_way, waits::await_answer};
use crate::{
    engine::planner::{Child, Next, Planner, PlannerContext},
    journal::{Asked, Kind, Lanes, Name, Record, StepFailure},
};

pub struct Meanwhile {
    step: Box<dyn Planner>,
    has_started: bool,
}

impl Meanwhile {
    pub fn around(step: Box<dyn Planner>) -> Self {
        Self { step, has_started: false }
    }
}

impl Planner for Meanwhile {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let ((step, lane), details) = (context.address(), context.step().details());
        let occurrence = context.occurrence.meanwhile(context.plan, details.pass).expect("the step has a child");
        let is_human = context.node().spec.behaviour.kind() == Kind::Human;
        let mut awaited = details.awaited.iter().filter_map(|id| context.recorder.state.questions.get(id));
        // What a tool's own code asks is no approval.
        let own = awaited.find(|asked| is_human || asked.question.is_approval());
        let (open, closed) = (own.filter(|asked| asked.is_open()), own.filter(|asked| !asked.is_open()));
        match (open, context.recorder.state.branches.is_open(&step)) {
            (None, false) => self.step.advance(context),
            (Some(asked), _) if asked.is_overdue(context.recorder.now) => await_answer(context).unwrap_or(Next::Again),
            (Some(asked), false) => {
                let lanes = Lanes::Meanwhile(asked.question.id.clone());
                context.record(Record::Forked { step, lane, lanes })
            }
            (Some(asked), true) => {
                let is_new = !std::mem::replace(&mut self.has_started, true);
                let children = is_new.then_some(Child { tag: 0, occurrence }).into_iter().collect();
                Next::StartAndWait { children, until: asked.question.deadline }
            }
            (None, true) if std::mem::take(&mut self.has_started) => Next::DropChildren,
            (None, true) => {
                let is_in_pass = |id: &Name| {
                    let (identity, indices) = id.split_indices();
                    indices.starts_with(&occurrence.indices)
                        && context.plan.find(identity).is_some_and(|node| context.plan.contains(occurrence.node, node))
                };
                if context.in_flight.steps().any(is_in_pass) {
                    // The answer keeps its place in a race while the calls end.
                    let closed_at = closed.filter(|_| is_human).and_then(Asked::closed_at);
                    return closed_at.and_then(|at| context.await_earlier(at)).unwrap_or(Next::Drain);
                }
                let mut dropped = Vec::new();
                add_steps_under_way(context, &occurrence, &mut dropped);
                context.record(Record::MeanwhileEnded { step, lane, dropped })
            }
        }
    }

    /// The question stays open whether the pass has finished or failed.
    fn child_ended(&mut self, _: &mut PlannerContext, _: u32, _: Option<StepFailure>) -> Option<Next> {
        None
    }
}
