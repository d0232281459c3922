//! This process's connection pools.

use std::sync::OnceLock;

use reqwest::{Client, redirect::Policy};
use url::{Host, Url};

use super::failure::{RequestFailure, causes};
use crate::{error::Error, process::PerProcess};

pub fn client_for(url: &Url) -> Result<&'static Client, RequestFailure> {
    static CLIENTS: PerProcess<[OnceLock<Result<Client, String>>; 3]> = PerProcess::new();
    let [remote, local_tls, local] = CLIENTS.get(Default::default);
    // A redirect would take `x-api-key`, the user's headers and the prompt to another host.
    let builder =
        || Client::builder().redirect(Policy::none()).user_agent(concat!("perdure/", env!("CARGO_PKG_VERSION")));
    let build = |builder: reqwest::ClientBuilder| builder.build().map_err(causes);
    let client = match (is_local(url), url.scheme()) {
        (false, _) => remote.get_or_init(|| build(builder())),
        (true, "https") => local_tls.get_or_init(|| build(builder().no_proxy())),
        // The system's certificates are slow to load, and a slim image has none.
        (true, _) => local.get_or_init(|| build(builder().no_proxy().tls_certs_only([]))),
    };
    client
        .as_ref()
        .map_err(|why| RequestFailure::permanent(Error::Model(format!("HTTP could not be set up: {why}"), None)))
}

fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback() || address.is_unspecified(),
        None => false,
    }
}
