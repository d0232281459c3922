//! The actors of a schedule: owners with their faults, and people who answer, send and cancel.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{
    code::{Datum, int},
    invariants::Fact,
    run::Run,
    store::SimulatedStore,
    world::{LEASE, Process, Sim, pause},
};
use crate::{
    error::Error,
    journal::{Millis, Name},
    runner::{Action, Answer, Health, Host, Intent, Stopper, StoreClient, Timetable, Worker, WorkerOptions},
};

impl Process {
    pub fn client(&self) -> StoreClient {
        let mut client = StoreClient::new(Arc::new(SimulatedStore::new(self)), Arc::new(self.clone()), LEASE);
        client.thresholds = self.sim.thresholds;
        client
    }

    /// Calls `run` again and again for each run, as an application might, until the process is stopped.
    async fn drive(&self, stopper: &Stopper) {
        let (client, host) = (&self.client(), &Arc::new(self.clone()));
        let drive = async |run: &Run| {
            while !stopper.is_stopping() {
                // Calls that find nothing to do would take most of a schedule's time.
                if run.is_expected() && (run.needs_owner(self.sim.now()) || self.sim.chance(20)) {
                    let intent = Intent::Run(run.new_run());
                    let outcome = client.drive(&run.plan, &run.id, intent, host.clone(), stopper.clone()).await;
                    self.report(Some(run.id.clone()), outcome);
                }
                self.spend(50..900).await;
            }
        };
        join_all(self.sim.runs.iter().map(drive).collect::<Vec<_>>()).await;
    }

    async fn work(&self) {
        self.sim.cover("worker");
        let client = self.client();
        for run in self.sim.roots() {
            while let Err(error) = client.act(&run.id, &Action::Start(run.plan.clone(), run.new_run())).await {
                self.report(None, Err(error));
            }
        }
        let plans: Vec<_> = self.sim.roots().map(|run| run.plan.clone()).collect();
        let options = WorkerOptions { concurrency: self.sim.runs.len() + 1, max_recoveries: u32::MAX };
        let worker = Worker::new(client, &plans, options, Arc::new(self.clone()), Stopper::default()).unwrap();
        panic!("the worker ended: {:?}", worker.run(false, Timetable::new(Vec::new(), 0), Health::default()).await);
    }

    /// Injects freezes, outages and stops into the process, and returns when it crashes.
    async fn inject_faults(&self, stopper: Option<&Stopper>) {
        let sim = &self.sim;
        loop {
            pause(if sim.chance(50) { sim.pick(1..300) } else { sim.pick(300..3_000) }).await;
            if !sim.is_injecting_faults() {
                return std::future::pending().await;
            }
            let until = sim.faults_end.min(sim.now() + sim.pick(100..3 * LEASE));
            sim.trace(|| format!("{} meets a fault", self.name));
            match (sim.pick(0..8), stopper) {
                (0..3, _) => {
                    sim.cover("freeze");
                    self.health.lock().frozen_until = until;
                }
                (3, _) => {
                    sim.cover("outage");
                    self.health.lock().offline_until = until;
                }
                (4, Some(stopper)) => {
                    sim.cover("stop");
                    stopper.stop(Duration::from_millis(sim.pick(0..100) as u64));
                }
                _ => return sim.cover("crash"),
            }
        }
    }

    async fn answer(self, client: StoreClient, id: Name, question: Name, value: i64) {
        self.spend(0..30).await;
        let is_recorded = || self.sim.run(&id).checker.lock().questions[&question].answers.contains(&Datum::Int(value));
        let was_recorded = is_recorded();
        let has_quorum = self.sim.run(&id).checker.lock().questions[&question].quorum > 1;
        let by = has_quorum.then(|| format!("person {}", self.sim.pick(0..3)));
        let action = Action::Answer(vec![Answer {
            question: question.clone(),
            exact: Ok(int(value)),
            plain: Ok(int(value)),
            decision_class: None,
            by,
        }]);
        match client.act(&id, &action).await {
            Ok(_) if !is_recorded() => self.sim.check(Err(format!("the answer to {question} was accepted and lost"))),
            Ok(_) if was_recorded => self.sim.cover("repeated answer"),
            Err(Error::AlreadyAnswered(_)) => self.sim.cover("conflicting answer"),
            Err(Error::QuestionExpired(_)) => self.sim.cover("late answer"),
            Ok(_) | Err(Error::Unavailable(_) | Error::Blocked(_) | Error::NoSuchPending(_)) => {}
            Err(error) => self.sim.check(Err(format!("an answer met {error:?}"))),
        }
    }

    async fn send(self, client: StoreClient, id: Name, event: Name, number: i64) {
        self.spend(0..30).await;
        let action = Action::Send { event, value: int(number), key: Some(number.to_string()) };
        match client.act(&id, &action).await {
            Ok(_) => {
                let is_recorded = self.sim.run(&id).checker.lock().facts.contains_key(&Fact::Sent(number.to_string()));
                assert!(is_recorded, "event {number} was accepted and lost");
            }
            Err(Error::Unavailable(_) | Error::Blocked(_) | Error::RunConflict(_) | Error::NoSuchRun(_)) => {}
            Err(error) => self.sim.check(Err(format!("an event met {error:?}"))),
        }
    }
}

/// Runs one incarnation of a process after another, each until it crashes or is stopped.
pub async fn machine(sim: Arc<Sim>, name: &str) {
    let is_worker = sim.chance(35);
    for incarnation in 0.. {
        pause(sim.pick(0..200)).await;
        let (process, stopper) = (Process::new(&sim, format!("{name}:{incarnation}")), Stopper::default());
        tokio::select! {
            biased;
            // Tokio wakes the tasks that share a stopper in random order, so workers and parents are never stopped.
            () = process.inject_faults((!is_worker && sim.roots().count() == sim.runs.len()).then_some(&stopper)) => {}
            () = process.work(), if is_worker => {}
            () = process.drive(&stopper), if !is_worker => {}
        }
        process.health.lock().has_crashed = true;
        // The database learns at once of a process that has died, and only by a timeout of a machine that has vanished.
        let has_vanished = sim.chance(40);
        if !has_vanished {
            sim.notes.lock().provably_dead.insert(process.name.clone());
        }
        sim.spawn(async move {
            pause(if has_vanished { LEASE } else { 0 }).await;
            process.sim.database.disconnect(&process.name);
        });
    }
}

/// Pauses, but only until a call of the run opens a transaction. Returns whether one did.
async fn pause_or_race(run: &Run, millis: Millis) -> bool {
    timeout(Duration::from_millis(millis as u64), run.transaction_began.notified()).await.is_ok()
}

/// Simulates people who answer and send. They click twice, disagree, and are sometimes late or early.
pub async fn people(person: Process, client: StoreClient, run: Name) {
    // A child's output may be one of its events, and must not equal one of its parent's.
    let (sim, mut events) = (&person.sim, 100 + 10_000 * run.matches('>').count() as i64..);
    loop {
        let is_racing = pause_or_race(sim.run(&run), sim.pick(20..900)).await;
        let checker = sim.run(&run).checker.lock();
        for (id, question) in &checker.questions {
            if sim.chance(if checker.endings.contains_key(&question.step) || checker.dropped.contains(&question.step) {
                3
            } else {
                60
            }) {
                (0..sim.pick(1..4)).for_each(|_| {
                    sim.spawn(person.clone().answer(client.clone(), run.clone(), id.clone(), sim.pick(0..4)))
                });
            }
        }
        let unasked = sim.chance(if is_racing { 50 } else { 4 }).then(|| format!("e{}", sim.pick(0..2)).into());
        for event in checker.awaited.values().map(|(event, _)| event.clone()).filter(|_| sim.chance(50)).chain(unasked)
        {
            let number = events.next().unwrap();
            (0..sim.pick(1..3))
                .for_each(|_| sim.spawn(person.clone().send(client.clone(), run.clone(), event.clone(), number)));
        }
    }
}

pub async fn canceller(sim: Arc<Sim>, run: Name) {
    pause(sim.pick(0..2_000)).await;
    pause_or_race(sim.run(&run), sim.pick(100..3_000)).await;
    sim.cover("cancel");
    if let Ok(state) =
        Process::new(&sim, "canceller".into()).client().act(&run, &Action::Cancel { by: None, reason: None }).await
    {
        let is_recorded = sim.run(&run).checker.lock().facts.contains_key(&Fact::Unwinding);
        assert!(is_recorded || state.completed, "a cancellation was accepted and lost");
    }
}
