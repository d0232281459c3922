//! Gathers libpq's settings: the URL's come first, then its service's, then the environment's.

use super::files;
use crate::{
    database::{
        parameters::{BOOLEANS, Parameters, normalized},
        tls::{self, MODES, Mode, Pem, RequestedModes, Roots, Tls},
        url::{ServerUrl, decode, invalid, split_port},
    },
    error::Result,
};

/// The environment variable of each parameter. `PGOPTIONS` is missing because sqlx reads it by itself.
const VARIABLES: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("requiressl", "PGREQUIRESSL"),
];

/// The names under which `sslmode` can be given.
const MODE_NAMES: [&str; 4] = ["sslmode", "ssl", "useSSL", "requiressl"];

pub fn gather(url: &ServerUrl) -> Result<Parameters> {
    let mut parameters = of_url(url)?;
    let variable = |name: &str| std::env::var(name).unwrap_or_default();
    parameters.set_default("service", "PGSERVICE", variable("PGSERVICE"));
    let service = parameters.text(&["service"]).map(|name| files::service(&name)).transpose()?;
    let of_service = service.into_iter().flatten().map(|(name, value)| (name.clone(), name, value));
    let of_environment = VARIABLES.iter().map(|&(name, origin)| (name.into(), origin.into(), variable(origin)));
    for (name, origin, value) in of_service.chain(of_environment) {
        let overrides_mode = MODE_NAMES[2..].contains(&&*name) && MODE_NAMES.iter().any(|name| parameters.has(name));
        // `ssl=true` says less than `PGSSLMODE=verify-full`, so the two add up.
        let is_weaker = name == "sslmode"
            && MODE_NAMES[1..].iter().any(|name| parameters.has(name))
            && !value.starts_with("verify");
        if !overrides_mode && !is_weaker {
            parameters.set_default(&name, &origin, value);
        }
    }
    Ok(parameters)
}

fn of_url(url: &ServerUrl) -> Result<Parameters> {
    let (mut parameters, mut listed) = (Parameters::default(), Vec::new());
    for &(name, value) in &url.query {
        // A plus is a space to SQLAlchemy and itself to libpq, but `options` with no other space needs it to be one.
        let is_form = !url.driver.is_empty() || (name == "options" && !value.contains("%20") && !value.contains(' '));
        let (name, value) = (decode(name), if is_form { decode(&value.replace('+', " ")) } else { decode(value) });
        match &*normalized(&name) {
            "host" => listed.push(value),
            "sslca" => parameters.set("sslrootcert", value)?,
            "database" => parameters.set("dbname", value)?,
            _ => parameters.set(&name, value)?,
        }
    }
    // SQLAlchemy lists hosts as `host=a:5432&host=b:5433`, where libpq takes the last.
    let has_port = |host: &str| !host.contains('/') && (host.matches(':').count() == 1 || host.contains("]:"));
    let mut hosts = url.hosts.clone();
    let items = || listed.iter().flat_map(|hosts| hosts.split(','));
    if items().any(has_port) || (listed.len() > 1 && !url.driver.is_empty()) {
        let split = items().map(|host| if has_port(host) { split_port(host) } else { (host, "") });
        hosts = split.map(|(host, port)| (host.into(), port.into())).collect();
    } else if let Some(host) = listed.pop() {
        parameters.set("host", host)?;
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.into_iter().unzip();
    let parts = [
        ("host", hosts.join(",")),
        ("port", ports.join(",")),
        ("user", url.user.clone()),
        ("password", url.password.clone()),
        ("dbname", url.database.clone()),
    ];
    for (name, value) in parts {
        parameters.set_default(name, name, value);
    }
    Ok(parameters)
}

/// Takes every parameter that is about TLS. libpq uses none on a Unix socket.
pub fn tls(parameters: &mut Parameters, has_socket: bool, has_tcp: bool) -> Result<Tls> {
    let mut requested = RequestedModes::default();
    requested.read(parameters, "sslmode", MODES)?;
    requested.read_common(parameters)?;
    let root = parameters.take_filled(&["sslrootcert"]);
    let roots = match root {
        Some(root) if root.value == "system" => {
            if requested.strongest()?.is_some_and(|mode| mode < Mode::VerifyFull) {
                return invalid(format!("{}=system needs sslmode=verify-full, or no sslmode", root.name));
            }
            requested.add(Mode::VerifyFull, &root.name);
            Roots::System
        }
        Some(root) => Roots::Given(vec![Pem::named(root)?]),
        None => files::certificate_file("root.crt").map_or(Roots::Public, |path| Roots::Given(vec![Pem::File(path)])),
    };
    // sqlx cannot bind the password's exchange to the channel. Checking the server's name stops the same impostors.
    if let Some(binding) = parameters.take("channel_binding")
        && binding.choice(&[("disable", false), ("prefer", false), ("require", true)])?
    {
        if has_socket {
            return binding.unsupported("a Unix socket has no TLS, so name a host or remove it");
        }
        requested.add(Mode::VerifyFull, &binding.name);
    }
    let mode = match requested.strongest()?.unwrap_or(Mode::Prefer) {
        // Anyone can get a certificate from a public authority, so there only the name proves something.
        Mode::VerifyCa if matches!(roots, Roots::Public) => Mode::VerifyFull,
        mode => mode,
    };
    let uses_tls = has_tcp && mode != Mode::Disable;
    if parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true)
        && mode < Mode::Require
    {
        return invalid("sslnegotiation=direct needs sslmode=require, verify-ca or verify-full");
    }
    let tls = Tls { mode, roots, identity: identity(parameters, uses_tls)? };
    refuse_other_checks(parameters, uses_tls && tls.mode_when_encrypted() > Mode::Require, has_socket)?;
    Ok(tls)
}

fn identity(parameters: &mut Parameters, uses_tls: bool) -> Result<Option<(Pem, Pem)>> {
    let is_withheld = parameters.accept_only("sslcertmode", &["disable", "allow"])? == Some("disable");
    // sqlx reads this variable by itself, and cannot be told to forget it.
    if is_withheld && uses_tls && std::env::var_os("PGSSLCERT").is_some() {
        return invalid("sslcertmode=disable cannot hold while PGSSLCERT is set; unset it");
    }
    let mut file = |name: &str, default: &str| match parameters.take_filled(&[name]) {
        Some(given) => Pem::named(given).map(Some),
        None => Ok(files::certificate_file(default).map(Pem::File)),
    };
    let (certificate, key) = (file("sslcert", "postgresql.crt")?, file("sslkey", "postgresql.key")?);
    tls::identity(certificate.filter(|_| uses_tls && !is_withheld), key, "sslrootcert")
}

/// Refuses the checks that sqlx cannot make, wherever libpq would make them.
fn refuse_other_checks(parameters: &mut Parameters, is_verified: bool, has_socket: bool) -> Result<()> {
    const REVOCATION: &str = "it does not read lists of revoked certificates";
    if let Some(list) = parameters.take_filled(&["sslcrl", "sslcrldir"]).filter(|_| is_verified) {
        return list.unsupported(&format!("{REVOCATION}, so remove it"));
    }
    if let Some(path) = files::certificate_file("root.crl").filter(|_| is_verified) {
        return invalid(format!("Perdure will not ignore {}, and {REVOCATION}; move it away", path.display()));
    }
    if let Some(peer) = parameters.take_filled(&["requirepeer"]).filter(|_| has_socket) {
        return peer.unsupported("remove it");
    }
    parameters.accept_only("require_auth", &[])?;
    parameters.accept_only("gssencmode", &["disable", "prefer"])?;
    parameters.accept_only("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"])?;
    parameters.accept_only("ssl_max_protocol_version", &["TLSv1.3"])?;
    parameters
        .accept_only("sslfactory", &["org.postgresql.ssl.LibPQFactory", "org.postgresql.ssl.NonValidatingFactory"])?;
    // None of these asks for a check. A key that needs `sslpassword` is refused when it is read.
    for name in ["sslsni", "sslcompression", "uselibpqcompat"] {
        parameters.choice(name, BOOLEANS)?;
    }
    parameters.take_filled(&["sslpassword", "sslkeylogfile", "sslResponseTimeout"]);
    Ok(())
}
