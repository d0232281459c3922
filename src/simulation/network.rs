//! A process's unreliable way to the database.

use std::{future::pending, sync::Arc};

use tokio::sync::oneshot;

use super::{
    database::unavailable,
    world::{LEASE, Process, Sim, pause},
};
use crate::{error::Result, journal::Millis, store::deadline::Deadline};

/// Only this many tries of one request may go silent. Each try waits twice as long as the one before, so more would
/// leave no bound on how long a run stands still.
const MOST_SILENT_TRIES: usize = 2;

/// What becomes of a request that meets a fault.
#[derive(Clone, Copy)]
pub enum Fate {
    Lost,
    Late,
    ReplyLost,
}

/// The name of each fate for one kind of request: first with an error, and then in silence.
pub type FaultNames = [[&'static str; 3]; 2];

#[derive(Clone, Copy)]
pub struct NetworkFault {
    pub fate: Fate,
    /// Whether the sender hears nothing for ever, instead of an error.
    pub is_silent: bool,
}

impl NetworkFault {
    pub async fn outcome<T>(self) -> Result<T> {
        if self.is_silent { pending().await } else { unavailable() }
    }

    /// Returns how long the server goes without the request, or without noticing that it is lost.
    pub fn delay(self, sim: &Sim) -> Millis {
        match (self.fate, sim.pick(0..5)) {
            (Fate::ReplyLost, _) => 0,
            (_, 0) => sim.pick(3_000..8_000),
            (_, 1) => sim.pick(40..3_000),
            _ => sim.pick(1..40),
        }
    }
}

impl Process {
    /// Decides whether a request meets a fault. A store without an index is a custom one, which has no connection of
    /// Perdure's to go silent.
    pub fn fault(&self, names: FaultNames, may_be_silent: bool) -> Option<NetworkFault> {
        let sim = &self.sim;
        (sim.is_injecting_faults() && sim.chance(sim.fault_rate)).then(|| {
            let (fate, is_silent) = (sim.pick(0..3) as usize, may_be_silent && sim.has_index && sim.chance(35));
            sim.cover(names[usize::from(is_silent)][fate]);
            NetworkFault { fate: [Fate::Lost, Fate::Late, Fate::ReplyLost][fate], is_silent }
        })
    }

    /// Takes the time of one trip to the database or back, and fails during an outage.
    pub async fn travel(&self) -> Result<()> {
        self.spend(1..8).await;
        if self.health.lock().offline_until > self.sim.now() { unavailable() } else { Ok(()) }
    }

    /// Sends a request as the SQL store does: again and again, until a try is answered within its deadline.
    pub async fn send_until_answered<T, F: Future<Output = Result<T>>>(
        &self,
        names: FaultNames,
        send: impl Fn(Option<NetworkFault>) -> F,
    ) -> Result<T> {
        for (number, deadline) in Deadline::series(LEASE).enumerate() {
            self.travel().await?;
            let reply = send(self.fault(names, number < MOST_SILENT_TRIES));
            if let Ok(outcome) = tokio::time::timeout(deadline.for_bytes(0), reply).await {
                self.spend(1..8).await;
                return outcome;
            }
            self.sim.cover("request sent again");
        }
        unavailable()
    }

    /// Delivers a write. An error or silence says nothing about whether it has been applied, or will be.
    pub async fn deliver<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        fault: Option<NetworkFault>,
        apply: impl FnOnce(Arc<Sim>) -> F + Send + 'static,
    ) -> Result<T> {
        let sim = self.sim.clone();
        let Some(fault) = fault else {
            // A request that has left the pooler's queue is carried out even if its sender gives up.
            let (connection, (sender, reply)) = (sim.take_connection().await, oneshot::channel());
            self.sim.spawn(async move { drop((sender.send(apply(sim).await), connection)) });
            return reply.await.unwrap_or_else(|_| unavailable());
        };
        if let Fate::Late | Fate::ReplyLost = fault.fate {
            self.sim.spawn(async move {
                pause(fault.delay(&sim)).await;
                let _connection = sim.take_connection().await;
                drop(apply(sim).await);
            });
        }
        fault.outcome().await
    }

    /// Reads from the database. The answer may be stale by the time it arrives.
    pub async fn read<T>(&self, query: impl Fn(&Sim) -> T) -> Result<T> {
        let query = &query;
        let send = |fault: Option<NetworkFault>| async move {
            if let Some(fault) = fault {
                return fault.outcome().await;
            }
            let _connection = self.sim.take_connection().await;
            Ok(query(&self.sim))
        };
        self.send_until_answered([["failed read"; 3], ["silent read"; 3]], send).await
    }
}
