//! A URL's parameters, found by name in any case and with any separators.
//!
//! URLs are shared with other drivers, so one that nothing takes is passed over, unless it may be about TLS. No error
//! shows a value, which may hold a password.

use std::{collections::HashMap, time::Duration};

use super::url::invalid;
use crate::error::Result;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub const BOOLEANS: &[(&str, bool)] = &[
    ("true", true),
    ("false", false),
    ("1", true),
    ("0", false),
    ("yes", true),
    ("no", false),
    ("on", true),
    ("off", false),
];

/// A name that holds one of these is about TLS.
const TLS_WORDS: &[&str] = &["cert", "verif", "encrypt", "truststore", "keystore", "cafile", "capath"];
/// A name within a typing mistake or two of one of these is not ignored, since each is about TLS or chooses the server.
const GUARDED_NAMES: &[&str] = &[
    "sslmode",
    "sslca",
    "sslkey",
    "sslcrl",
    "sslcert",
    "sslcapath",
    "sslaccept",
    "sslrootcert",
    "ssldisabled",
    "sslcheckhostname",
    "checkhostname",
    "rejectunauthorized",
    "usessl",
    "requiressl",
    "requireauth",
    "requirepeer",
    "gssencmode",
    "channelbinding",
    "targetsessionattrs",
];

/// Drops case and separators, so that `ssl-mode`, `ssl_mode` and `sslMode` are one name.
pub fn normalized(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn may_be_about_tls(name: &str) -> bool {
    // These letters also occur inside words, as in `gsslib` and `compresslevel`, so they count only at a word's edge.
    let is_edge = |at: usize| {
        let (before, after) = (name[..at].chars().next_back(), name[at..].chars().next());
        !before.zip(after).is_some_and(|(before, after)| before.is_alphabetic() && after.is_lowercase())
    };
    let lowercase = name.to_ascii_lowercase();
    let mut places = ["ssl", "tls"].into_iter().flat_map(|word| lowercase.match_indices(word));
    let names_protocol = places.any(|(at, word)| is_edge(at) || is_edge(at + word.len()));
    let name = normalized(name);
    let is_near = |guarded: &&str| strsim::osa_distance(&name, guarded) <= if guarded.len() < 7 { 1 } else { 2 };
    names_protocol
        || TLS_WORDS.iter().any(|word| name.contains(word))
        || ["ca", "secure", "sls", "sll", "tsl"].contains(&&*name)
        || (name != "sqlmode" && GUARDED_NAMES.iter().any(is_near))
}

pub struct Parameter {
    /// The name as it was written, in the URL or as an environment variable.
    pub name: String,
    pub value: String,
}

impl Parameter {
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(name, _)| normalized(name) == normalized(&self.value));
        found.map(|(_, choice)| Ok(*choice)).unwrap_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            invalid(format!("{} has a value that Perdure does not know; use one of {}", self.name, names.join(", ")))
        })
    }

    pub fn unsupported<T>(&self, advice: &str) -> Result<T> {
        invalid(format!("Perdure cannot do what {} asks for, and will not ignore it; {advice}", self.name))
    }
}

#[derive(Default)]
pub struct Parameters(HashMap<String, Parameter>);

impl Parameters {
    /// Sets a parameter. Of two that are spelt alike the later counts, as in libpq. Two spellings of a TLS parameter
    /// must agree.
    pub fn set(&mut self, name: &str, value: String) -> Result<()> {
        // In `?a=b?sslmode=require` the second parameter would be lost in the first one's value.
        let mut inner_names = value.split(['?', ';', ',']).skip(1).filter_map(|piece| Some(piece.split_once('=')?.0));
        let is_password = ["password", "passwd"].contains(&&*normalized(name));
        if !is_password && inner_names.any(|inner| !inner.contains(['/', ' ']) && may_be_about_tls(inner)) {
            return invalid(format!("the value of {name} holds a TLS parameter; separate a URL's parameters with '&'"));
        }
        let differs = |earlier: &&Parameter| earlier.name != name && normalized(&earlier.value) != normalized(&value);
        if let Some(earlier) = self.0.get(&normalized(name)).filter(differs).filter(|_| may_be_about_tls(name)) {
            return invalid(format!("{} and {name} are one parameter, but have two values; remove one", earlier.name));
        }
        self.0.insert(normalized(name), Parameter { name: name.into(), value });
        Ok(())
    }

    /// Gives `name` a value if it has none. Errors will call it by its `origin`.
    pub fn set_default(&mut self, name: &str, origin: &str, value: String) {
        if !value.is_empty() {
            self.0.entry(normalized(name)).or_insert(Parameter { name: origin.into(), value });
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(&normalized(name))
    }

    pub fn take(&mut self, name: &str) -> Option<Parameter> {
        self.0.remove(&normalized(name))
    }

    /// The first of these synonyms that has a value.
    pub fn take_filled(&mut self, names: &[&str]) -> Option<Parameter> {
        let found: Vec<_> = names.iter().filter_map(|name| self.take(name)).collect();
        found.into_iter().find(|parameter| !parameter.value.is_empty())
    }

    pub fn text(&mut self, names: &[&str]) -> Option<String> {
        self.take_filled(names).map(|parameter| parameter.value)
    }

    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.take(name).map(|parameter| parameter.choice(choices)).transpose()
    }

    /// Refuses any value of `name` but those in `met`, which ask for nothing that Perdure does not do anyway.
    pub fn accept_only<'a>(&mut self, name: &str, met: &[&'a str]) -> Result<Option<&'a str>> {
        let Some(given) = self.take_filled(&[name]) else { return Ok(None) };
        match met.iter().find(|value| normalized(value) == normalized(&given.value)) {
            Some(value) => Ok(Some(value)),
            None if met.is_empty() => given.unsupported("remove it"),
            None => given.unsupported(&format!("remove it, or use {}", met.join(" or "))),
        }
    }

    /// Returns how long to wait for each host. Zero means the default, since no call of Perdure's waits for ever.
    pub fn connect_timeout(&mut self) -> Result<Duration> {
        // JDBC's `connectTimeout` counts milliseconds.
        let given = self.take_filled(&["connect_timeout"]).filter(|given| given.name != "connectTimeout");
        let Some(Parameter { name, value }) = given else { return Ok(CONNECT_TIMEOUT) };
        let seconds: f64 = value.trim().parse().or_else(|_| invalid(format!("{name} must be a number of seconds")))?;
        Ok(Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero()).unwrap_or(CONNECT_TIMEOUT))
    }

    /// Refuses what is left, if it may be about TLS. `known` lists the usual names.
    pub fn finish(self, known: &str) -> Result<()> {
        let demands_check = |value: &str| ["verifyca", "verifyfull", "verifyidentity"].contains(&&*normalized(value));
        let left = self.0.into_values().filter(|left| may_be_about_tls(&left.name) || demands_check(&left.value));
        match left.map(|left| left.name).min() {
            Some(name) => invalid(format!(
                "the database URL's parameter {name:?} is misspelt or not supported, and ignoring it could drop a \
                 check of the server; correct or remove it (the usual ones are {known})"
            )),
            None => Ok(()),
        }
    }
}
