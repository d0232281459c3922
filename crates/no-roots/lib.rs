//! Takes the place of the `webpki-roots` crate.
//!
//! sqlx trusts that crate's public authorities beside any CA that it is given, and has no setting to leave them out.
//! With this empty list it trusts only what `src/database/tls.rs` passes to it.

#![no_std]

pub const TLS_SERVER_ROOTS: &[rustls_pki_types::TrustAnchor<'static>] = &[];
