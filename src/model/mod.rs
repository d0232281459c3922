//! Chat models over HTTP.
