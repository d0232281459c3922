//! Gets an owner the places that its calls need, one request at a time, and gives them back.

use std::{collections::VecDeque, time::Duration};

use tokio::{task::JoinSet, time::Instant};

use crate::{
    engine::Call,
    error::Result,
    journal::Gate,
    runner::{StoreClient, retry},
    store::{PlaceRequest, Release, deadline::Deadline},
};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const MOST_DOUBTFUL: usize = 16;

/// A call that has not begun.
pub(super) struct HeldCall {
    pub call: Call,
    pub is_repeat: bool,
    pub gate: Gate,
}

pub(super) struct PlaceKeeper {
    client: StoreClient,
    owner: u64,
    /// Whether the owner keeps the run while it waits for places, as a caller does and a worker does not.
    waits_in_place: bool,
    /// The quotas of which the run needs places to make any call, and how to release those if it has them.
    run_gate: Gate,
    run_places: Option<Release>,
    /// Whether the run has got a place of a rate, and that is yet to be recorded.
    pub has_new_rate_place: bool,
    waiting: VecDeque<HeldCall>,
    /// The gates that had no room, each with the time at which to try again.
    refused: Vec<(Gate, Instant)>,
    releases: Vec<Release>,
    request: JoinSet<Result<Option<PlaceResponse>>>,
    /// The requests that may have been sent twice, each with whether its places have been given back. The first try can
    /// still arrive after that, so those are released again once in each lease.
    doubtful: VecDeque<(Release, bool)>,
    next_repeat: Instant,
}

struct PlaceResponse {
    request: PlaceRequest,
    is_taken: bool,
    was_repeated: bool,
}

/// The places of a rate are not given back.
fn release_of(request: &PlaceRequest) -> Release {
    Release::Holder(request.holder, request.gate.iter().filter(|quota| !quota.is_rate).map(|quota| quota.key).collect())
}

impl PlaceKeeper {
    pub fn new(client: StoreClient, owner: u64, run_gate: Gate, waits_in_place: bool) -> Self {
        let (run_places, waiting, refused, releases, request, doubtful) = Default::default();
        let next_repeat = Instant::now();
        Self {
            client,
            owner,
            waits_in_place,
            run_gate,
            run_places,
            has_new_rate_place: false,
            waiting,
            refused,
            releases,
            request,
            doubtful,
            next_repeat,
        }
    }

    fn lacks_run_places(&self) -> bool {
        !self.run_gate.is_empty() && self.run_places.is_none()
    }

    /// Returns the call if it may begin now, and otherwise keeps it.
    pub fn submit(&mut self, held: HeldCall) -> Option<HeldCall> {
        if held.gate.is_empty() && !self.lacks_run_places() {
            return Some(held);
        }
        self.waiting.push_back(held);
        None
    }

    pub fn is_holding_calls(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Removes the waiting calls that `which` selects.
    pub fn withdraw(&mut self, which: impl Fn(&Call) -> bool) -> Vec<Call> {
        let (withdrawn, kept) = std::mem::take(&mut self.waiting).into_iter().partition(|held| which(&held.call));
        self.waiting = kept;
        VecDeque::into_iter(withdrawn).map(|held| held.call).collect()
    }

    pub fn give_back(&mut self, places: Option<Release>) {
        if let Some(places) = places.filter(|places| !matches!(places, Release::Holder(_, keys) if keys.is_empty())) {
            self.doubtful.iter_mut().filter(|(it, _)| *it == places).for_each(|(_, is_over)| *is_over = true);
            self.releases.push(places);
            self.refused.clear();
        }
    }

    /// Frees the run's places while it only waits for children, who may need the same ones.
    pub fn give_back_run_places(&mut self) {
        let places = self.run_places.take_if(|_| self.waiting.is_empty());
        self.give_back(places);
    }

    fn wanted_gates(&self) -> impl Iterator<Item = &Gate> {
        self.waiting.iter().map(|held| if self.lacks_run_places() { &self.run_gate } else { &held.gate })
    }

    fn retry_time(&self, gate: &Gate) -> Option<Instant> {
        self.refused.iter().find(|(refused, _)| refused == gate).map(|(_, at)| *at)
    }

    /// Returns the gates that hold up all the waiting calls, if nothing but room in one of them can help.
    pub fn blocking_gates(&self) -> Option<Vec<Gate>> {
        let is_blocked = self.is_holding_calls() && self.request.is_empty() && self.releases.is_empty();
        let gates = self.refused.iter().map(|(gate, _)| gate).filter(|gate| self.wanted_gates().any(|it| it == *gate));
        (is_blocked && self.wanted_gates().all(|gate| self.retry_time(gate).is_some()))
            .then(|| gates.cloned().collect())
    }

    pub fn next_retry(&self) -> Option<Instant> {
        let repeat = self.doubtful.iter().any(|(_, is_over)| *is_over).then_some(self.next_repeat);
        self.wanted_gates()
            .filter_map(|gate| self.retry_time(gate))
            .chain(repeat)
            .min()
            .filter(|_| self.request.is_empty())
    }

    /// Starts the next request, if one is due and none is under way.
    pub fn advance(&mut self) {
        if !self.doubtful.is_empty() && self.request.is_empty() && Instant::now() >= self.next_repeat {
            self.next_repeat = Instant::now() + self.client.lease_duration();
            self.releases
                .extend(self.doubtful.iter().filter(|(_, is_over)| *is_over).map(|(places, _)| places.clone()));
        }
        if !self.request.is_empty() || (self.waiting.is_empty() && self.releases.is_empty()) {
            return;
        }
        let gate =
            self.wanted_gates().find(|gate| self.retry_time(gate).is_none_or(|at| at <= Instant::now())).cloned();
        let was_refused = gate.as_ref().is_some_and(|gate| self.retry_time(gate).is_some());
        let request = gate.map(|gate| self.client.place_request(gate, self.client.world.token(), self.owner));
        let (client, releases) = (self.client.clone(), std::mem::take(&mut self.releases));
        if request.is_none() && releases.is_empty() {
            return;
        }
        self.request.spawn(async move {
            let (places, deadline) = (client.places().await?, client.store.retry_deadline());
            for release in &releases {
                retry(deadline, || places.release(release)).await?;
                client.signal_work();
            }
            let Some(request) = request else { return Ok(None) };
            // A read spares the store a write for each look at a gate that stays full.
            let free =
                if was_refused { retry(deadline, || places.free(request.now)).await? } else { Default::default() };
            let may_have_room = request.gate.iter().all(|quota| free.get(&quota.key) != Some(&0));
            let (began, mut tries) = (Instant::now(), 0);
            let take = || {
                tries += 1;
                places.take(&request)
            };
            let is_taken = may_have_room && retry(deadline, take).await?;
            let was_repeated = tries > 1 || began.elapsed() >= Deadline::first(client.lease).for_bytes(0);
            Ok(Some(PlaceResponse { request, is_taken, was_repeated }))
        });
    }

    /// Waits for the request under way, and returns the calls that may begin now, each with its places.
    pub async fn admitted(&mut self) -> Option<Result<Vec<(HeldCall, Option<Release>)>>> {
        let outcome = self.request.join_next().await?.expect("the request does not panic, and is never aborted");
        Some(outcome.map(|response| response.map_or_else(Vec::new, |response| self.take_response(response))))
    }

    fn take_response(
        &mut self,
        PlaceResponse { request, is_taken, was_repeated }: PlaceResponse,
    ) -> Vec<(HeldCall, Option<Release>)> {
        if was_repeated && request.gate.iter().any(|quota| !quota.is_rate) {
            self.doubtful.push_front((release_of(&request), !is_taken));
            self.doubtful.truncate(MOST_DOUBTFUL);
        }
        self.refused.retain(|(gate, _)| *gate != request.gate);
        if !is_taken {
            // A test's clock need not wait for a minute to pass.
            if self.waits_in_place && request.gate.iter().all(|quota| quota.is_rate) {
                self.client.world.skip_to(request.now + 5_000);
            }
            self.refused.push((request.gate, Instant::now() + RETRY_PAUSE));
            return Vec::new();
        }
        if self.lacks_run_places() && request.gate == self.run_gate {
            self.has_new_rate_place = self.run_gate.extract_if(.., |quota| quota.is_rate).count() > 0;
            self.run_places = Some(release_of(&request));
            let waiting = std::mem::take(&mut self.waiting);
            return waiting.into_iter().filter_map(|held| Some((self.submit(held)?, None))).collect();
        }
        let first = self.waiting.iter().position(|held| held.gate == request.gate).filter(|_| !self.lacks_run_places());
        match first.and_then(|at| self.waiting.remove(at)) {
            Some(held) => vec![(held, Some(release_of(&request)))],
            None => {
                self.give_back(Some(Release::of_gate(request.holder, &request.gate)));
                Vec::new()
            }
        }
    }
}
