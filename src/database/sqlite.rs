//! A SQLite file, named by a path, by SQLAlchemy's URL or by SQLite's own `file:` URI.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
};

use super::{
    parameters::{BOOLEANS, Parameters},
    url::{absolute, decode, invalid, split_query},
};
use crate::error::Result;

const IN_MEMORY: &str = "an in-memory SQLite database cannot be shared or outlive a crash (MemoryStore() is for that); \
                         use sqlite:///relative.db, sqlite:////absolute.db or a plain path";

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The file is opened read-only and without locks, because nothing can change it.
    Immutable,
    Read,
    Write,
    Create,
}

#[derive(Clone)]
pub struct SqliteFile {
    path: PathBuf,
    pub access: Access,
    /// An existing file whose literal name is the `file:` URI. It may hold a store's runs.
    pub literal_file: Option<PathBuf>,
}

impl Deref for SqliteFile {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl SqliteFile {
    pub fn is_read_only(&self) -> bool {
        matches!(self.access, Access::Immutable | Access::Read)
    }

    /// Reads a plain path or a `file:` URI.
    pub fn parse(text: &str) -> Result<Self> {
        if !text.starts_with("file:") {
            return Self::new(text, &mut Parameters::default());
        }
        Ok(Self { literal_file: literal_file(text)?, ..Self::from_uri(text, Parameters::default())? })
    }

    /// Reads what follows `sqlite://`.
    pub fn from_url(rest: &str) -> Result<Self> {
        if rest.split('/').next().is_some_and(|host| host.contains(':') && host.contains('@')) {
            return invalid(
                "a SQLite URL takes no user or password; use sqlite:///relative.db or sqlite:////absolute.db",
            );
        }
        let mut parameters = Parameters::default();
        let path = read_query(rest, &mut parameters)?;
        let path = decode(path.strip_prefix('/').unwrap_or(path));
        if !path.starts_with("file:") || path.contains(":memory:") {
            return Self::new(&path, &mut parameters);
        }
        // SQLAlchemy takes the name literally unless it is told otherwise.
        match (parameters.choice("uri", BOOLEANS)?, literal_file(&path)?) {
            (Some(true), literal_file) => Ok(Self { literal_file, ..Self::from_uri(&path, parameters)? }),
            (Some(false), _) | (None, Some(_)) => Self::new(&path, &mut parameters),
            (None, None) => {
                invalid("a SQLite URL in the file: form needs the parameter uri=true; add it, or drop file:")
            }
        }
    }

    fn from_uri(uri: &str, mut parameters: Parameters) -> Result<Self> {
        let uri = uri["file:".len()..].split('#').next().unwrap_or_default();
        let mut path = read_query(uri, &mut parameters)?;
        if let Some(rest) = path.strip_prefix("//") {
            path = rest.strip_prefix("localhost").unwrap_or(rest);
            if !path.starts_with('/') {
                return invalid("a file: URI names no other host; use file:relative.db or file:///absolute.db");
            }
        }
        let has_drive = cfg!(windows) && path.starts_with('/') && path.get(2..3) == Some(":");
        Self::new(&decode(&path[usize::from(has_drive)..]), &mut parameters)
    }

    fn new(path: &str, parameters: &mut Parameters) -> Result<Self> {
        let modes =
            [("ro", Some(Access::Read)), ("rw", Some(Access::Write)), ("rwc", Some(Access::Create)), ("memory", None)];
        let access = parameters.choice("mode", &modes)?.unwrap_or(Some(Access::Create));
        let Some(access) = access.filter(|_| !path.is_empty() && !path.contains(":memory:")) else {
            return invalid(IN_MEMORY);
        };
        // Another VFS would lock the file in another way, or keep it somewhere else.
        parameters.accept_only("vfs", &[if cfg!(windows) { "win32" } else { "unix" }])?;
        let is_immutable = parameters.choice("immutable", BOOLEANS)? == Some(true);
        Ok(Self {
            path: absolute(path)?,
            access: if is_immutable { Access::Immutable } else { access },
            literal_file: None,
        })
    }
}

fn literal_file(name: &str) -> Result<Option<PathBuf>> {
    absolute(name).map(|path| path.is_file().then_some(path))
}

/// Adds the query of `text` to `parameters`, and returns what comes before it.
fn read_query<'a>(text: &'a str, parameters: &mut Parameters) -> Result<&'a str> {
    let (path, query) = text.split_once('?').unwrap_or((text, ""));
    split_query(query).into_iter().try_for_each(|(name, value)| parameters.set(&decode(name), decode(value)))?;
    Ok(path)
}
