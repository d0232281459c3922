//! Compares what a run has recorded with a plan that has changed since.

use std::collections::{HashMap, HashSet};

use super::{Plan, planner::Occurrence, planners::OTHERWISE};
use crate::journal::{Accepted, Choice, Kind, Name, OutlineNode, Record, Round, State};

/// The differences that matter to one run, and how accepting them would settle each.
#[derive(Default)]
pub struct Audit {
    pub problems: Vec<String>,
    accepted: Accepted,
    skipped: Vec<Occurrence>,
}

/// One sequential path of control through the plan.
#[derive(Default)]
struct ControlPath {
    /// The position of the newest record so far. The records of every later step in the plan must be newer.
    floor: u64,
    /// The steps since `floor` that have no record. If a later step has one, the run has already passed them.
    gaps: Vec<Occurrence>,
}

struct AuditWalk<'a> {
    plan: &'a Plan,
    state: &'a State,
    before: HashMap<&'a Name, Setting<'a>>,
    now: HashMap<&'a Name, Setting<'a>>,
    reached: HashSet<Name>,
    /// The lanes of each fork that the plan still has.
    lanes: HashMap<Name, Option<Vec<Name>>>,
    audit: Audit,
}

/// A step's kind, and the nearest enclosing step that does more than put steps in order.
#[derive(PartialEq)]
struct Setting<'a> {
    kind: Kind,
    within: Option<&'a Name>,
}

fn settings(outline: &[OutlineNode]) -> HashMap<&Name, Setting<'_>> {
    let mut ancestors: Vec<&OutlineNode> = Vec::new();
    let mut settings = HashMap::new();
    for node in outline {
        ancestors.retain(|ancestor| ancestor.depth < node.depth);
        let within =
            ancestors.iter().rfind(|ancestor| ancestor.kind != Kind::Sequence).map(|ancestor| ancestor.identity());
        settings.insert(node.identity(), Setting { kind: node.kind, within });
        ancestors.push(node);
    }
    settings
}

impl Audit {
    /// Audits a run against `plan`, which must come from [`Plan::for_run`] for this run.
    pub fn of(plan: &Plan, state: &State) -> Self {
        let outline = plan.outline();
        if outline == *state.outline {
            return Self::default();
        }
        let (before, now) = (settings(&state.outline), settings(&outline));
        let (reached, lanes, audit) = Default::default();
        let mut walk = AuditWalk { plan, state, before, now, reached, lanes, audit };
        walk.visit(&Occurrence::root(), &mut ControlPath::default());
        walk.find_unreached();
        if state.is_unwinding() {
            // A run that is being undone needs only the code that undoes its steps.
            let gone = |step: &&Name| plan.undoer(step).is_none();
            let steps = state.undo.iter().map(|undo| &undo.step).filter(gone);
            walk.audit.problems =
                steps.map(|step| format!("{step:?} has to be undone, but it or its compensate= is gone")).collect();
            walk.audit.skipped.clear();
        }
        walk.audit
    }

    /// The records that move the run onto `plan`, accepting the problems and the `opaque` classes if there are any.
    pub fn settle(self, plan: &Plan, opaque: Vec<String>) -> Vec<Record> {
        let accepted =
            (!self.problems.is_empty() || !opaque.is_empty()).then(|| Box::new(Accepted { opaque, ..self.accepted }));
        let skip =
            |occurrence: Occurrence| Record::Skipped { step: occurrence.id, lane: occurrence.lane, missing: None };
        let replanned = Record::Replanned { outline: plan.outline(), version: plan.version().cloned(), accepted };
        [replanned].into_iter().chain(self.skipped.into_iter().map(skip)).collect()
    }
}

impl AuditWalk<'_> {
    fn visit(&mut self, occurrence: &Occurrence, path: &mut ControlPath) {
        let node = &self.plan.nodes[occurrence.node];
        let step = self.state.steps.get(&occurrence.id);
        let kind = node.spec.behaviour.kind();
        if matches!(kind, Kind::Sequence | Kind::Workflow) && !self.is_replaced(occurrence) {
            node.children.iter().for_each(|&child| self.visit(&occurrence.inner(self.plan, child, None), path));
            self.reached.insert(occurrence.id.clone());
            if step.finished {
                self.skip_gaps(path);
            }
            return;
        }
        if kind.has_rounds() {
            let rounds = 0..=step.details().rounds_ever;
            self.reached.extend(rounds.map(|round| occurrence.id.indexed(&[round])));
        }
        let Some((first, last)) = step.span else { return path.gaps.push(occurrence.clone()) };
        self.reached.insert(occurrence.id.clone());
        if self.is_replaced(occurrence) {
            self.audit.problems.push(format!(
                "{:?} was recorded as another kind of step than {}",
                occurrence.id,
                kind.label()
            ));
            self.audit.accepted.replaced.push(occurrence.id.clone());
            return path.gaps.push(occurrence.clone());
        }

        let was = self.before.get(&node.identity);
        let in_place = first > path.floor && step.lane == occurrence.lane && was == self.now.get(&node.identity);
        if !in_place && !step.displaced {
            self.audit.problems.push(format!("{:?} has moved", occurrence.id));
            self.audit.accepted.moved.push(occurrence.id.clone());
        }
        let mut inner = ControlPath { floor: first, gaps: Vec::new() };
        if !step.skipped {
            self.visit_inside(occurrence, kind, &mut inner);
        }
        if step.finished {
            self.skip_gaps(&mut inner);
        }
        if in_place && !step.displaced {
            self.skip_gaps(path);
            *path = ControlPath { floor: last.max(inner.floor), gaps: inner.gaps };
        }
    }

    fn is_replaced(&self, occurrence: &Occurrence) -> bool {
        let identity = &self.plan.nodes[occurrence.node].identity;
        let kinds = self.before.get(identity).zip(self.now.get(identity));
        self.state.steps.get(&occurrence.id).span.is_some()
            && kinds.is_some_and(|(before, now)| before.kind != now.kind)
    }

    fn visit_inside(&mut self, occurrence: &Occurrence, kind: Kind, path: &mut ControlPath) {
        let (plan, details) = (self.plan, self.state.steps.get(&occurrence.id).details());
        let children = &plan.nodes[occurrence.node].children;
        match (kind, &details.choice) {
            (Kind::When | Kind::Switch, Some(Choice::Arm(arm))) => match plan.arm(occurrence.node, arm) {
                Some(child) => self.visit(&occurrence.inner(plan, child, None), path),
                None if &**arm == OTHERWISE => {}
                None => self.audit.problems.push(format!("{:?} chose {arm}, which it no longer has", occurrence.id)),
            },
            (Kind::Loop, Some(choice)) => {
                let (Choice::Exit { after } | Choice::Continue { after, .. }) = choice else { return };
                let has_left = matches!(choice, Choice::Exit { .. });
                for pass in 0..=details.pass {
                    let (is_last, floor, gaps) = (pass == details.pass, path.floor, path.gaps.len());
                    for &child in children {
                        self.visit(&occurrence.inner(plan, child, Some(pass)), path);
                        if is_last && after.as_ref() == Some(plan.stable_name(child)) {
                            self.skip_gaps(path);
                            if has_left {
                                break;
                            }
                        }
                    }
                    match is_last {
                        false => self.skip_gaps(path),
                        // The loop reached its iteration limit before this pass began, so the pass's steps are not
                        // missing.
                        true if has_left && path.floor == floor => path.gaps.truncate(gaps),
                        true => {}
                    }
                }
            }
            (Kind::Planner | Kind::LlmAgent, _) => {
                let mut first = 0;
                for round in details.rounds.values() {
                    self.visit_round(occurrence, round, first, path);
                    first += round.picks.len() as u32;
                }
                self.lanes.insert(occurrence.id.clone(), None);
            }
            (Kind::Parallel | Kind::First, _) => {
                let lanes: Vec<_> = children.iter().map(|&child| plan.stable_name(child).clone()).collect();
                let occurrences = children
                    .iter()
                    .zip(&lanes)
                    .map(|(&child, lane)| occurrence.inner(plan, child, None).in_lane(occurrence, lane.clone()));
                // A branch of a race that has ended may have stopped anywhere.
                let has_ended = self.state.steps.get(&occurrence.id).finished
                    || self.state.branches.winner(&occurrence.id).is_some();
                self.visit_branches(occurrences.map(|occurrence| (occurrence, kind == Kind::First && has_ended)), path);
                self.lanes.insert(occurrence.id.clone(), Some(lanes));
            }
            (Kind::ForEach, _) => {
                let item = |index: u32| {
                    let item =
                        occurrence.inner(plan, children[0], Some(index)).in_lane(occurrence, index.to_string().into());
                    (item, details.abandoned.contains(&index))
                };
                self.visit_branches((0..details.lanes.unwrap_or(0)).map(item), path);
                self.lanes.insert(occurrence.id.clone(), None);
            }
            _ if kind.takes_meanwhile() && children.is_empty() => {
                let is_running = self.state.branches.is_open(&occurrence.id);
                self.audit
                    .problems
                    .extend(is_running.then(|| format!("the meanwhile= of {:?} is gone", occurrence.id)));
            }
            _ if kind.takes_meanwhile() => {
                // A pass may have been stopped anywhere.
                let passes = (0..=details.pass).filter_map(|pass| occurrence.meanwhile(plan, pass));
                self.visit_branches(passes.map(|pass| (pass, true)), path);
                self.lanes.insert(occurrence.id.clone(), None);
            }
            _ => {}
        }
    }

    /// Visits the picks of a round. `first` is the number of the first one.
    fn visit_round(&mut self, occurrence: &Occurrence, round: &Round, first: u32, path: &mut ControlPath) {
        let (plan, mut branches) = (self.plan, Vec::new());
        for (number, pick) in (first..).zip(&round.picks) {
            let has_ended = ((number - first) as usize) < round.results.len();
            let child =
                plan.child_at(occurrence.node, &pick.step).map(|child| plan.nodes[occurrence.node].children[child]);
            match child.map(|child| occurrence.inner(plan, child, Some(number))) {
                Some(child) if round.is_parallel => {
                    branches.push((child.in_lane(occurrence, occurrence.lane_for(pick, number)), false));
                }
                Some(child) => self.visit(&child, path),
                // The child was removed from the plan. `find_unreached` reports its records, so it is not reported
                // here.
                None if has_ended => {}
                None => {
                    self.audit.problems.push(format!("{:?} chose {}, which it no longer has", occurrence.id, pick.step))
                }
            }
            if has_ended {
                self.skip_gaps(path);
            }
        }
        self.visit_branches(branches.into_iter(), path);
        if round.is_parallel && !round.results.is_empty() {
            self.skip_gaps(path);
        }
    }

    fn visit_branches(&mut self, branches: impl Iterator<Item = (Occurrence, bool)>, path: &mut ControlPath) {
        let floor = path.floor;
        for (occurrence, abandoned) in branches {
            let mut branch = ControlPath { floor, gaps: Vec::new() };
            self.visit(&occurrence, &mut branch);
            path.floor = path.floor.max(branch.floor);
            if !abandoned {
                path.gaps.append(&mut branch.gaps);
            }
        }
    }

    fn skip_gaps(&mut self, path: &mut ControlPath) {
        for occurrence in path.gaps.drain(..) {
            self.audit
                .problems
                .push(format!("{:?} is new, and stands before the point that the run has reached", occurrence.id));
            self.audit.skipped.push(occurrence);
        }
    }

    fn find_unreached(&mut self) {
        let is_undo = |id| super::planners::undone_agent(self.plan, id).is_some();
        let steps = self.state.steps.iter().filter(|(id, _)| !self.reached.contains(*id) && !is_undo(id));
        let mut unreached: Vec<_> = steps.filter_map(|(id, step)| Some((step.span?, id, step.displaced))).collect();
        unreached.sort();
        let mut problems = Vec::new();
        for (_, id, _) in unreached.into_iter().filter(|(.., displaced)| !displaced) {
            let what = if self.plan.find(id.split_indices().0).is_some() { "has moved" } else { "is gone" };
            problems.push(format!("{id:?} {what}"));
            self.audit.accepted.removed.push(id.clone());
        }
        // Removed steps are listed first, because a removed step explains a new one better than the other way round.
        self.audit.problems.splice(0..0, problems);

        let branches = &self.state.branches;
        let is_intact = |fork: &Name| match self.lanes.get(fork) {
            Some(Some(lanes)) => branches.used_lanes(fork).all(|lane| lanes.contains(lane)),
            Some(None) => true,
            None => false,
        };
        self.audit.accepted.unforked =
            branches.open_forks().into_iter().rev().filter(|fork| !is_intact(fork)).collect();
    }
}
