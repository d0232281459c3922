//! The syntax of a server's URL. It is libpq's, which unlike the web's allows several hosts, or none.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

/// A URL in its decoded parts. A part that is absent is empty.
pub struct ServerUrl<'a> {
    /// What SQLAlchemy names after the plus of the scheme.
    pub driver: &'a str,
    pub user: String,
    pub password: String,
    /// Each host with its port.
    pub hosts: Vec<(String, String)>,
    pub database: String,
    /// The query's names and values. They are still percent-encoded, since drivers differ on what a plus means.
    pub query: Vec<(&'a str, &'a str)>,
    /// What follows the scheme, without the password or the parameters, which can hold one.
    pub shown: String,
}

pub fn invalid<T>(problem: impl Into<String>) -> Result<T> {
    Err(Error::InvalidArgument(problem.into()))
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

pub fn split_query(query: &str) -> Vec<(&str, &str)> {
    query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect()
}

/// Splits `host:port` or `[::1]:port`.
pub fn split_port(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}

pub fn parse_port(text: &str, default: u16) -> Result<u16> {
    match text.trim() {
        "" => Ok(default),
        text => text.parse().or_else(|_| invalid("a database's port must be a number up to 65535")),
    }
}

/// Fixes a path at once, so that a later change of directory does not change which file it names.
pub fn absolute(path: &str) -> Result<PathBuf> {
    let path = match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => path.into(),
    };
    std::path::absolute(path).or_else(|error| invalid(format!("a path in the database URL cannot be used: {error}")))
}

impl<'a> ServerUrl<'a> {
    /// Parses `rest`, which is the part of a URL after `://`.
    pub fn parse(driver: &'a str, rest: &'a str) -> Result<Self> {
        // A password may hold '?' and '@', so the user's part ends at the last '@' before the path or the query.
        let head = rest.split('/').next().unwrap_or_default();
        let end = head.find('@').map(|first| head[first..].find('?').map_or(head.len(), |length| first + length));
        let at = end.and_then(|end| head[..end].rfind('@'));
        let (credentials, rest) = at.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = location.split_once('/').unwrap_or((location, ""));
        let (hosts, query): (Vec<_>, _) = (hosts.split(',').map(split_port).collect(), split_query(query));

        let hides_host = |value: &str| value.split_once('@').is_some_and(|(_, after)| after.contains('/'));
        // Each of these means that a piece of the password was taken for something else, or the reverse.
        if rest.contains('#')
            || database.contains('@')
            || credentials.split_once('?').is_some_and(|(before, after)| !before.contains(':') || after.contains('='))
            || query.iter().any(|(name, _)| name.contains('@'))
            || (!location.contains('/') && query.iter().any(|(name, value)| *name != "password" && hides_host(value)))
            || hosts.iter().any(|(_, port)| parse_port(port, 0).is_err())
        {
            return invalid(
                "the database URL cannot be read: check its port, and percent-encode any '/', '#', '?' or '@' in its \
                 password",
            );
        }
        Ok(Self {
            driver,
            user: decode(user),
            password: decode(password),
            hosts: hosts.into_iter().map(|(host, port)| (decode(host), port.into())).collect(),
            database: decode(database),
            query,
            shown: if user.is_empty() { location.into() } else { format!("{user}@{location}") },
        })
    }
}
