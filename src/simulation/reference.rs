//! What a program means: a recursive interpreter with no journal, clock or concurrency. It shares only the plan's
//! description with the engine. It is told only how each wait and child ended, who won each race, and how
//! often each `meanwhile` began.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    code::{self, DEFAULT, Data, Datum, LOG, SUBSTITUTE},
    program::{Program, Step},
};
use crate::engine::{AgentPolicy, Behaviour};

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Given(Datum),
    /// A wait has timed out, or a child has failed.
    TimedOut,
}

/// Why a branch stopped. The order matters: a fork that has a waiting branch has not failed yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Halt {
    Failed,
    Waiting,
}

#[derive(Clone, Default)]
pub struct Branch {
    pub scope: Data,
    pub last: Option<Datum>,
    /// The argument for the next step, from the planner that picked it.
    pub argument: Option<Datum>,
}

/// An agent, a planner or a round's decision that ran to its end.
pub struct Finished {
    pub result: Datum,
    /// How many attempts failed first, unless that depends on timing.
    pub failures: Option<u32>,
    pub undoable: bool,
    pub transactional: bool,
}

pub struct Reference<'a> {
    program: &'a Program,
    endings: &'a BTreeMap<String, Ending>,
    winners: &'a BTreeMap<String, String>,
    passes: &'a BTreeMap<String, bool>,
    /// Each step with the digests of the scopes that its code may see.
    pub calls: BTreeSet<(String, i64)>,
    pub finished: BTreeMap<String, Finished>,
    /// The steps whose failure nothing handles.
    pub failures: BTreeSet<String>,
    /// The choices that led to no step.
    without_arm: BTreeSet<String>,
}

impl Branch {
    fn finish(&mut self, step: &Step, result: Datum) {
        self.scope.extend(step.spec.output_key.iter().map(|key| (key.to_string(), result.clone())));
        self.last = Some(result);
    }

    fn log(&self) -> &[Datum] {
        self.scope.get(LOG).map_or(&[], Datum::items)
    }

    fn append(&mut self, items: &[Datum]) {
        if !items.is_empty() {
            self.scope.insert(LOG.into(), Datum::List([self.log(), items].concat()));
        }
    }

    fn edit(&mut self, key: &str, number: i64) {
        let [first, filler, last] = self.scope[key].items() else { panic!("{key} is no document") };
        let longer = |list: &Datum| Datum::List([list.items(), &[Datum::Int(number)]].concat());
        self.scope.insert(key.into(), Datum::List(vec![longer(first), filler.clone(), longer(last)]));
    }

    fn fork(&self) -> Self {
        Self { scope: self.scope.clone(), ..Self::default() }
    }

    fn merge(&mut self, base: &Self, mut lane: Self) {
        self.append(&lane.log()[base.log().len()..]);
        lane.scope.retain(|key, value| key != LOG && base.scope.get(key) != Some(value));
        self.scope.extend(lane.scope);
        self.last = lane.last.or(self.last.take());
    }
}

impl<'a> Reference<'a> {
    pub fn new(
        program: &'a Program,
        endings: &'a BTreeMap<String, Ending>,
        winners: &'a BTreeMap<String, String>,
        passes: &'a BTreeMap<String, bool>,
    ) -> Self {
        Self {
            program,
            endings,
            winners,
            passes,
            calls: BTreeSet::new(),
            finished: BTreeMap::new(),
            failures: BTreeSet::new(),
            without_arm: BTreeSet::new(),
        }
    }

    pub fn run(&mut self, index: usize, at: &[u32], branch: &mut Branch) -> Result<(), Halt> {
        let step = &self.program.0[index];
        let id = step.id(at);
        let (digest, argument) = (self.call(&id, branch, &[]), branch.argument.take());
        match &step.spec.behaviour {
            Behaviour::Agent(_) if step.body.needs.as_ref().is_some_and(|key| !branch.scope.contains_key(key)) => {
                self.call(&id, branch, argument.as_slice());
            }
            Behaviour::Agent(policy) => {
                let result = self.attempts(step, policy, &id, 0, argument.as_slice(), branch)?;
                self.finish(step, policy, id, result, step.body.failures, branch);
            }
            Behaviour::Planner(policy) | Behaviour::LlmAgent(policy) => self.rounds(step, policy, at, branch)?,
            Behaviour::Sequence | Behaviour::Workflow { .. } => {
                step.children.iter().try_for_each(|&child| self.run(child, at, branch))?;
                if let Some(key) = &step.spec.output_key {
                    branch.last = Some(branch.scope.get(&**key).cloned().unwrap_or(Datum::None));
                }
            }
            Behaviour::Loop { until, max_iterations, stepwise, fail_when_exhausted } => {
                for pass in 0..*max_iterations {
                    for child in &step.children {
                        self.run(*child, &[at, &[pass]].concat(), branch)?;
                        let tests = *until && (*stepwise || Some(child) == step.children.last());
                        if tests && code::is_met(self.call(&id, branch, &[]), pass) {
                            return Ok(());
                        }
                    }
                }
                if *until && *fail_when_exhausted {
                    return self.fail(id);
                }
            }
            Behaviour::When | Behaviour::Switch => {
                let arm = Some(code::arm(step, digest));
                if let Some(&child) = step.children.iter().find(|&&it| self.program.0[it].spec.arm.as_deref() == arm) {
                    self.run(child, at, branch)?;
                } else {
                    self.without_arm.insert(id);
                }
            }
            Behaviour::Parallel => {
                let (base, mut halt) = (branch.fork(), None);
                for &child in &step.children {
                    let mut lane = base.clone();
                    halt = halt.max(self.run(child, at, &mut lane).err());
                    branch.merge(&base, lane);
                }
                halt.map_or(Ok(()), Err)?;
            }
            Behaviour::ForEach { items_key, item_key, collect, collect_failures, .. } => {
                let (mut results, mut halt, unhandled) = (Vec::new(), None, self.failures.clone());
                for (number, item) in (0..).zip(branch.scope[&**items_key].items()) {
                    let mut lane = branch.fork();
                    lane.scope.insert(item_key.to_string(), item.clone());
                    match self.run(step.children[0], &[at, &[number]].concat(), &mut lane) {
                        Ok(()) => {
                            let result = collect.as_ref().map_or(lane.last, |key| lane.scope.remove(&**key));
                            results.push(result.unwrap_or(Datum::None));
                        }
                        Err(Halt::Failed) if *collect_failures => results.push(Datum::Failed),
                        Err(other) => halt = halt.max(Some(other)),
                    }
                }
                if *collect_failures {
                    self.failures = unhandled;
                }
                halt.map_or(Ok(()), Err)?;
                branch.finish(step, Datum::List(results));
            }
            Behaviour::First { .. } => {
                let (base, unhandled, mut halt) = (branch.fork(), self.failures.clone(), Halt::Failed);
                let has_won = |child: &usize, winner: &String| {
                    !self.program.has_lost(&self.program.0[*child].id(at), &id, winner)
                };
                let is_winner = |child: &usize| self.winners.get(&id).is_some_and(|winner| has_won(child, winner));
                let winner = step.children.iter().copied().find(is_winner);
                let mut outcome = None;
                for &child in &step.children {
                    let mut lane = base.clone();
                    let ended = self.run(child, at, &mut lane);
                    let needs = &self.program.0[child].body.needs;
                    let is_skipped = needs.as_ref().is_some_and(|key| !base.scope.contains_key(key))
                        || self.without_arm.contains(&self.program.0[child].id(at));
                    halt = halt.max(ended.err().unwrap_or(if is_skipped { Halt::Failed } else { Halt::Waiting }));
                    if Some(child) == winner {
                        branch.merge(&base, lane);
                        outcome = Some(ended);
                    }
                }
                // A race fails with the failure of one of its branches, and only if none can finish.
                if winner.is_some() || halt == Halt::Waiting {
                    self.failures = unhandled;
                }
                outcome.unwrap_or(Err(halt))?;
            }
            Behaviour::Child(_) => match self.endings.get(&id).ok_or(Halt::Waiting)? {
                Ending::Given(output) => branch.finish(step, output.clone()),
                Ending::TimedOut => return self.fail(id),
            },
            Behaviour::Sleep { .. } => {}
            Behaviour::Human { has_default, .. } | Behaviour::WaitFor { has_default, .. } => {
                let (unhandled, passes) = (self.failures.clone(), self.passes);
                for pass in (0..).take_while(|pass| passes.contains_key(&format!("{id}[{pass}]"))) {
                    // Neither its writes nor its failure reach the branch.
                    _ = self.run(step.children[0], &[at, &[pass]].concat(), &mut branch.fork());
                }
                self.failures = unhandled;
                match self.endings.get(&id).ok_or(Halt::Waiting)? {
                    Ending::Given(value) => branch.finish(step, value.clone()),
                    Ending::TimedOut if *has_default => branch.finish(step, Datum::Int(DEFAULT)),
                    Ending::TimedOut => return self.fail(id),
                }
            }
        }
        Ok(())
    }

    fn rounds(&mut self, step: &Step, policy: &AgentPolicy, at: &[u32], branch: &mut Branch) -> Result<(), Halt> {
        let (mut earlier, mut picked) = (Vec::new(), 0);
        loop {
            let round = earlier.len() as u32;
            let id = step.id(&[at, &[round]].concat());
            // `on_error` is not shown the earlier rounds.
            self.call(&id, branch, &[]);
            let outcome = self.attempts(step, policy, &id, round, &earlier, branch)?;
            let Some(memo) = outcome.filter(|_| round < step.body.rounds) else {
                self.finish(step, policy, step.id(at), outcome, 0, branch);
                return Ok(());
            };
            let failures = Some(step.body.failures_in(round));
            self.finished.insert(id, Finished { result: Datum::None, failures, undoable: false, transactional: false });
            let mut results = Vec::new();
            branch.last = None;
            let (mut base, mut halt) = (branch.fork(), None);
            for (child, argument) in code::picks(step, memo) {
                let mut lane = Branch { argument: argument.map(Datum::Int), ..base.clone() };
                halt = halt.max(self.run(step.children[child], &[at, &[picked]].concat(), &mut lane).err());
                results.push(lane.last.take());
                branch.merge(&base, lane);
                picked += 1;
                if !step.body.picks_in_parallel {
                    halt.map_or(Ok(()), Err)?;
                    base = branch.fork();
                }
            }
            halt.map_or(Ok(()), Err)?;
            earlier.push(code::round(Datum::Int(memo), results));
        }
    }

    /// Returns what an agent or a round's decision comes to, or `None` if `on_error` has to stand in for it.
    fn attempts(
        &mut self,
        step: &Step,
        policy: &AgentPolicy,
        id: &str,
        round: u32,
        seen: &[Datum],
        branch: &mut Branch,
    ) -> Result<Option<i64>, Halt> {
        let digest = self.call(id, branch, seen);
        let answer = match self.endings.get(id) {
            Some(Ending::Given(answer)) => Some(answer),
            _ if step.body.asks => return Err(Halt::Waiting),
            _ => None,
        };
        if step.body.failures_in(round) > policy.retries {
            return if policy.recovers { Ok(None) } else { self.fail(id.into()) };
        }
        let result = code::result(digest, answer);
        if step.body.appends {
            branch.append(&[Datum::Int(result)]);
        }
        step.body.edits.iter().for_each(|key| branch.edit(key, result));
        Ok(Some(result))
    }

    fn finish(
        &mut self,
        step: &Step,
        policy: &AgentPolicy,
        id: String,
        result: Option<i64>,
        failures: u32,
        branch: &mut Branch,
    ) {
        let (undoable, transactional) = (result.is_some() && policy.undoable, result.is_some() && policy.transactional);
        let result = Datum::Int(result.unwrap_or(SUBSTITUTE));
        let failures = Some(failures).filter(|_| !step.races_its_timeout());
        branch.finish(step, result.clone());
        self.finished.insert(id, Finished { result, failures, undoable, transactional });
    }

    fn call(&mut self, id: &str, branch: &Branch, seen: &[Datum]) -> i64 {
        let digest = code::mix(code::digest(id, &branch.scope), seen);
        self.calls.insert((id.into(), digest));
        digest
    }

    fn fail<T>(&mut self, id: String) -> Result<T, Halt> {
        self.failures.insert(id);
        Err(Halt::Failed)
    }
}
