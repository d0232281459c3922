//! A workflow's limits, and the quotas that they come to for one run.

use serde::Deserialize;

use super::{Call, CallKind, Plan};
use crate::{
    error::{Error, Result},
    journal::{Gate, Name, Quota},
    value::Value,
};

type Labels = [(String, String)];

#[derive(Clone, Debug, Deserialize)]
pub struct Limit {
    /// Limits with the same identity and `per` share their places.
    pub identity: String,
    pub name: Name,
    pub concurrent: Option<u32>,
    pub per_minute: Option<u32>,
    /// The label whose values each have places of their own.
    pub per: Option<String>,
}

/// The rounds of an agent in which it calls no model, and to which its limits therefore do not apply.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct UnlimitedRounds {
    pub first: bool,
    /// A round is unlimited if the memo of the one before has this key.
    pub after_key: Option<String>,
}

impl Limit {
    fn value_in<'a>(&self, labels: &'a Labels) -> Option<&'a str> {
        labels.iter().find(|(name, _)| Some(name) == self.per.as_ref()).map(|(_, value)| value.as_str())
    }

    /// Runs that were started before the limit existed may lack its label. They share one set of places.
    fn quotas(&self, labels: &Labels) -> impl Iterator<Item = Quota> {
        let identity =
            [&self.identity, self.per.as_deref().unwrap_or_default(), self.value_in(labels).unwrap_or_default()];
        let quota = |capacity, is_rate| Quota::new(self.name.clone(), &identity, capacity, is_rate);
        [self.concurrent.map(|most| quota(most, false)), self.per_minute.map(|most| quota(most, true))]
            .into_iter()
            .flatten()
    }
}

impl Plan {
    pub fn has_limits(&self) -> bool {
        self.nodes.iter().any(|node| !node.spec.limits.is_empty())
    }

    fn gate(&self, node: usize, labels: &Labels) -> Gate {
        self.nodes[node].spec.limits.iter().flat_map(|limit| limit.quotas(labels)).collect()
    }

    /// The quotas that count the workflow's runs.
    pub fn run_gate(&self, labels: &Labels) -> Gate {
        self.gate(0, labels)
    }

    /// Returns the run quotas that are the same for every run, and that count it whenever it is taken up.
    pub fn common_gate(&self) -> Gate {
        let common = self.nodes[0].spec.limits.iter().filter(|limit| limit.per.is_none());
        common.flat_map(|limit| limit.quotas(&[])).filter(|quota| !quota.is_rate).collect()
    }

    pub fn call_gate(&self, call: &Call, labels: &Labels) -> Gate {
        let spec = &self.nodes[call.node].spec;
        let is_limited = match &call.kind {
            _ if spec.limits.is_empty() => false,
            CallKind::Run => true,
            CallKind::Plan(rounds) => match (rounds.last(), &spec.unlimited_rounds.after_key) {
                (None, _) => !spec.unlimited_rounds.first,
                (Some((_, round)), Some(key)) => !matches!(
                    round.memo.decode(),
                    Ok(Value::Dict(items)) if items.iter().any(|(name, _)| *name == Value::from(key.as_str()))
                ),
                _ => true,
            },
            _ => false,
        };
        if is_limited { self.gate(call.node, labels) } else { Gate::new() }
    }

    /// Checks that a new run has the label of each limit that it or its children may meet.
    pub fn check_limit_labels(&self, labels: &Labels) -> Result<()> {
        let check = |plan: &Plan| {
            let mut limits = plan.nodes.iter().flat_map(|node| &node.spec.limits);
            let Some(Limit { per: Some(per), name, .. }) =
                limits.find(|it| it.per.is_some() && it.value_in(labels).is_none())
            else {
                return Ok(());
            };
            Err(Error::InvalidArgument(format!(
                "the limit {name:?} counts per {per:?}, and this run of {:?} has no such label; give it \
                 labels={{{per:?}: ...}}",
                self.workflow()
            )))
        };
        check(self).and_then(|()| self.descendants().iter().try_for_each(|plan| check(plan)))
    }
}
