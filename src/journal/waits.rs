//! What a run waits for, apart from the answers to its questions.

use super::{AfterFailure, Millis, Name, PassedSteps, State};

#[derive(Debug, PartialEq, serde::Serialize)]
pub struct Awaiting {
    /// One of "event", "timer", "child", "limit" and "queued_event".
    pub kind: &'static str,
    pub name: Name,
    pub step: Name,
    pub until: Option<Millis>,
}

impl State {
    /// The state must have its values.
    pub fn waiting_for(&self) -> Vec<Awaiting> {
        let awaiting =
            |kind, name: &Name, step: &Name, until| Awaiting { kind, name: name.clone(), step: step.clone(), until };
        let (mut waits, none) = (Vec::new(), &Name::default());
        if !self.is_over() && !self.is_unwinding() {
            let passed = PassedSteps::of(self);
            let mut steps: Vec<_> =
                self.steps.iter().filter(|(id, step)| !step.finished && !passed.contains(id)).collect();
            steps.sort_by_key(|(id, step)| (step.span, *id));
            for (id, step) in steps.into_iter().filter(|(_, step)| !step.has_stopped()) {
                let (details, name) = (step.details(), &id.split_indices().0.into());
                let is_ahead = |until: &Millis| *until > self.updated_at;
                let backoff = match details.failure {
                    Some((_, AfterFailure::Retry(at))) => Some(at).filter(is_ahead),
                    _ => None,
                };
                waits.extend(match details.wait.as_ref().map(|wait| (&wait.event, wait.until)) {
                    Some((Some(event), until)) => Some(awaiting("event", event, id, until)),
                    Some((None, Some(until))) if is_ahead(&until) => Some(awaiting("timer", name, id, Some(until))),
                    _ => backoff.map(|until| awaiting("timer", name, id, Some(until))),
                });
                let child = self.children.get(id).filter(|link| link.phase.is_awaited());
                waits.extend(child.map(|link| awaiting("child", &link.run_id, id, None)));
            }
            let start = self.start.not_before.filter(|_| !self.was_claimed);
            waits.extend(start.map(|until| awaiting("timer", &"start".into(), none, Some(until))));
        }
        let entries = self.summary().queue.unwrap_or_default();
        let is_due = |wake_at: Millis| wake_at <= self.updated_at;
        for quota in entries.iter().filter(|entry| is_due(entry.wake_at)).flat_map(|entry| &entry.gate) {
            let limit = awaiting("limit", &quota.name, none, None);
            if !waits.contains(&limit) {
                waits.push(limit);
            }
        }
        waits.extend(self.events.queued().map(|(event, _)| awaiting("queued_event", event, none, None)));
        waits
    }
}
