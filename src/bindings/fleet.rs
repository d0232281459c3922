//! What a worker is given beside its workflows: its schedules, and the readings of its health.

use std::sync::Arc;

use pyo3::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    action::Labels,
    plan::PyPlan,
    value::{Keyed, keyed},
};
use crate::{
    error::Result,
    journal::{Millis, check_text},
    runner::{Health, NewRun, Schedule, Times},
    world::{RealWorld, World},
};

#[pyclass(frozen, name = "Schedule", module = "perdure._core")]
pub struct PySchedule(pub Arc<Schedule>);

#[pymethods]
impl PySchedule {
    /// `times` is the cron line and the zone. Without a name, one is made from all that tells two schedules apart.
    #[new]
    fn new(
        plan: &PyPlan,
        times: (String, String),
        inputs: Option<Keyed<'_>>,
        mut labels: Labels,
        catches_up: bool,
        name: Option<String>,
    ) -> Result<Self> {
        let (times, mut inputs) = (Times::new(&times.0, &times.1, RealWorld.now())?, inputs.map(keyed));
        labels.sort();
        inputs.iter_mut().for_each(|inputs| inputs.sort_by(|a, b| a.0.cmp(&b.0)));
        let name = name.unwrap_or_else(|| {
            let values: Vec<_> =
                inputs.iter().flatten().map(|(key, value)| (key, value.canonical().unwrap_or_default())).collect();
            let identity =
                minicbor::to_vec((times.normal_form(), values, &labels)).expect("writing to memory cannot fail");
            format!("{}-{:08x}", plan.0.workflow(), xxh3_64(&identity) as u32)
        });
        let new_run = NewRun { inputs, labels, ..NewRun::default() };
        let schedule = Schedule { name: name.into(), times, plan: plan.0.clone(), new_run, catches_up };
        let (run_id, new_run) = schedule.run_for(0);
        check_text("a schedule's name and time", &run_id).and(new_run.check(&schedule.plan))?;
        Ok(Self(Arc::new(schedule)))
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    fn next_time(&self, after: Millis) -> Option<Millis> {
        self.0.times.after(after)
    }
}

#[pyclass(frozen, name = "Health", module = "perdure._core")]
pub struct PyHealth(pub Health);

#[pymethods]
impl PyHealth {
    #[new]
    fn new() -> Self {
        Self(Health::default())
    }

    fn read(&self) -> (Option<String>, usize) {
        self.0.read()
    }
}

/// Returns the time by the clock that runs go by, which a test may have put ahead.
#[pyfunction]
pub fn now() -> Millis {
    RealWorld.now()
}

/// Returns a run's id as a search compares it.
#[pyfunction]
pub fn searchable(id: &str) -> String {
    crate::journal::searchable(id)
}
