//! The planner of `loop`.

use crate::{
    engine::{
        Behaviour, CallKind,
        planner::{Next, Planner, PlannerContext},
    },
    journal::{Choice, Name, Record},
};

/// A loop's latest decision says where it is, so earlier passes are never walked again.
#[derive(Default)]
pub struct Repeat {
    /// The decision being followed, and the next child under it.
    following: Option<(Choice, usize)>,
    /// Whether a child has ended since that decision.
    moved: bool,
}

pub fn decision_after_test(met: bool, pass: u32, after: Option<Name>, ends_pass: bool) -> Choice {
    match (met, ends_pass) {
        (true, _) => Choice::Exit { after },
        (false, true) => Choice::Continue { pass: pass + 1, after: None },
        (false, false) => Choice::Continue { pass, after },
    }
}

impl Planner for Repeat {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let (node, (step, lane)) = (context.node(), context.address());
        let Behaviour::Loop { until, max_iterations, stepwise, fail_when_exhausted } = node.spec.behaviour else {
            unreachable!("only loops get this planner")
        };
        let Some(choice @ Choice::Continue { pass, after }) = &context.step().details().choice else {
            return context.record(Record::Decided { step, lane, choice: Choice::Continue { pass: 0, after: None } });
        };
        let pass = *pass;
        let next = match &mut self.following {
            Some((followed, next)) if followed == choice => next,
            following => {
                let is_done = |&child: &usize| Some(context.plan.stable_name(child)) == after.as_ref();
                self.moved = false;
                let next = node.children.iter().position(is_done).map_or(0, |done| done + 1);
                &mut following.insert((choice.clone(), next)).1
            }
        };

        if pass >= max_iterations && *next == 0 && !context.has_begun(node.children[0], pass) {
            if until && fail_when_exhausted {
                let message = format!(
                    "{:?} ran {pass} times and its until= was never met (nor is it while a key that it reads is \
                     missing); raise max_iterations and resume, or pass on_exhausted=\"continue\"",
                    node.name
                );
                return context.stop("LoopExhausted", message);
            }
            return context.record(Record::Decided { step, lane, choice: Choice::Exit { after: None } });
        }
        let ends_pass = *next == node.children.len();
        if until && (ends_pass || stepwise && self.moved) {
            let after = (!ends_pass).then(|| context.plan.stable_name(node.children[*next - 1]).clone());
            return Next::Call(CallKind::Test { pass, after, ends_pass });
        }
        if ends_pass {
            return context.record(Record::Decided {
                step,
                lane,
                choice: decision_after_test(false, pass, None, true),
            });
        }
        (*next, self.moved) = (*next + 1, true);
        context.start(node.children[*next - 1], Some(pass))
    }
}

impl PlannerContext<'_, '_> {
    /// Whether a pass or an item is under way. A pass can be so beyond `max_iterations`, if the limit was lowered.
    pub(super) fn has_begun(&self, child: usize, pass: u32) -> bool {
        let occurrence = self.occurrence.inner(self.plan, child, Some(pass));
        match self.plan.nodes[child].spec.behaviour {
            Behaviour::Sequence | Behaviour::Workflow { .. } => {
                self.plan.nodes[child].children.first().is_some_and(|&first| self.has_begun(first, pass))
            }
            _ => self.recorder.state.steps.get(&occurrence.id).span.is_some(),
        }
    }
}
