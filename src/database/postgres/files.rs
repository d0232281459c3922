//! The files that libpq reads beside a URL: services, passwords and certificates.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::{database::url::invalid, error::Result};

/// A file of the user's: `unix` in the home folder, or `windows` in `%APPDATA%\postgresql`.
pub fn user_file(unix: &str, windows: &str) -> Option<PathBuf> {
    match cfg!(windows) {
        true => Some(Path::new(&env::var_os("APPDATA")?).join("postgresql").join(windows)),
        false => Some(env::home_dir()?.join(unix)),
    }
}

/// A file in `~/.postgresql`, if it exists.
pub fn certificate_file(name: &str) -> Option<PathBuf> {
    user_file(&format!(".postgresql/{name}"), name).filter(|path| path.exists())
}

/// The parameters of the service `name`, from the first file that has it.
pub fn service(name: &str) -> Result<Vec<(String, String)>> {
    let own = env::var_os("PGSERVICEFILE").map(PathBuf::from);
    let own = own.or_else(|| user_file(".pg_service.conf", ".pg_service.conf"));
    let shared = env::var_os("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
    for path in own.into_iter().chain([Path::new(&shared).join("pg_service.conf")]) {
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let mut lines = lines.skip_while(|line| !line.starts_with(&format!("[{name}]")));
        if lines.next().is_some() {
            let pair = |line: &str| match line.split_once('=') {
                Some((key, value)) => Ok((key.trim().into(), value.trim().into())),
                None => {
                    invalid(format!("the service {name:?} in {} has a line that is not name=value", path.display()))
                }
            };
            return lines.take_while(|line| !line.starts_with('[')).map(pair).collect();
        }
    }
    invalid(format!(
        "the PostgreSQL service {name:?} is not defined; add it to ~/.pg_service.conf, or set PGSERVICEFILE"
    ))
}

/// The password in the first line of a password file that has one of `hosts`, and this port, database and user.
pub fn password(path: &Path, hosts: &[&str], others: [&str; 3]) -> Option<String> {
    // libpq passes over a file that others can read.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o77 != 0 {
        return None;
    }
    std::fs::read_to_string(path).ok()?.lines().map(fields).find_map(|fields| {
        let [host, port, database, user, password, ..] = &fields[..] else { return None };
        let fits = |field: &str, wanted: &str| field == "*" || field == wanted;
        let is_match = hosts.iter().any(|wanted| fits(host, wanted))
            && [port, database, user].iter().zip(others).all(|(field, wanted)| fits(field, wanted));
        is_match.then(|| password.clone())
    })
}

/// Splits a line at its colons. A backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}
