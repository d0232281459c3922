//! This process's connection pools.
//!
//! reqwest's defaults close a connection after 90 idle seconds, and send TCP keepalives after 15. Those do not notice a
//! proxy that acknowledges packets and passes nothing on.

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Client, redirect::Policy};
use url::{Host, Url};

use super::failure::{Attempt, RequestFailure, causes};
use crate::{error::Error, process::PerProcess};

/// An HTTP/2 connection with a request under way is pinged after this much silence.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// How long a server may take over what needs no model: a new connection, or the answer to a ping.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(20);

pub fn client_for(url: &Url) -> Result<Client, RequestFailure> {
    let mut slot = slot_for(url).lock();
    if let Some(client) = &*slot {
        return Ok(client.clone());
    }
    // A redirect would take `x-api-key`, the user's headers and the prompt to another host.
    let builder = (Client::builder().redirect(Policy::none()))
        .user_agent(concat!("perdure/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(NETWORK_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(NETWORK_TIMEOUT);
    let builder = match (is_local(url), url.scheme()) {
        (false, _) => builder,
        (true, "https") => builder.no_proxy(),
        // The system's certificates are slow to load, and a slim image has none.
        (true, _) => builder.no_proxy().tls_certs_only([]),
    };
    let client = builder.build().map_err(|error| {
        RequestFailure::permanent(Error::Model(format!("HTTP could not be set up: {}", causes(error)), None))
    })?;
    Ok(slot.insert(client).clone())
}

/// How long each wait for a server may take.
pub struct Deadline<'a> {
    pub url: &'a Url,
    pub time: Duration,
}

impl Deadline<'_> {
    /// After a timeout, later requests open new connections. The pooled ones may be silent too, and with HTTP/2 the
    /// very same one would be used again. Requests that are under way keep theirs.
    pub async fn limit<T>(&self, work: impl Future<Output = Attempt<T>>) -> Attempt<T> {
        tokio::time::timeout(self.time, work).await.map_err(|_| {
            slot_for(self.url).lock().take();
            RequestFailure::transient(format!("timed out after {} s", self.time.as_secs_f64()))
        })?
    }
}

fn slot_for(url: &Url) -> &'static Mutex<Option<Client>> {
    static CLIENTS: PerProcess<[Mutex<Option<Client>>; 3]> = PerProcess::new();
    let [remote, local_tls, local] = CLIENTS.get(Default::default);
    match (is_local(url), url.scheme()) {
        (false, _) => remote,
        (true, "https") => local_tls,
        (true, _) => local,
    }
}

fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback() || address.is_unspecified(),
        None => false,
    }
}
