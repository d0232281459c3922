//! A PostgreSQL URL, with the meaning that libpq gives it.

mod files;
mod settings;

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use sqlx::{
    ConnectOptions, Connection, PgConnection, Row,
    postgres::{PgConnectOptions, PgSslMode},
};

use super::{
    parameters::{Parameters, normalized},
    tls::{Certificates, Mode, Tls, is_rejection},
    url::{ServerUrl, absolute, decode, invalid, parse_port},
};
use crate::error::Result;

const PORT: u16 = 5432;
/// Where builds of libpq look for the server's socket when no host is named.
const SOCKET_FOLDERS: [&str; 3] = ["/var/run/postgresql", "/private/tmp", "/tmp"];

/// A connection, and the options with which it was opened.
pub type Connected = (PgConnection, PgConnectOptions);

/// The kind of server that `target_session_attrs` asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum ServerRole {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

/// Each value with the roles that it looks for in turn.
const TARGETS: &[(&str, &[ServerRole])] = &[
    ("any", &[ServerRole::Any]),
    ("read-write", &[ServerRole::ReadWrite]),
    ("read-only", &[ServerRole::ReadOnly]),
    ("primary", &[ServerRole::Primary]),
    ("standby", &[ServerRole::Standby]),
    ("prefer-standby", &[ServerRole::Standby, ServerRole::Any]),
];
const JDBC_TARGETS: &[(&str, &[ServerRole])] = &[
    ("any", &[ServerRole::Any]),
    ("primary", &[ServerRole::ReadWrite]),
    ("master", &[ServerRole::ReadWrite]),
    ("secondary", &[ServerRole::ReadOnly]),
    ("slave", &[ServerRole::ReadOnly]),
    ("preferPrimary", &[ServerRole::ReadWrite, ServerRole::Any]),
    ("preferSecondary", &[ServerRole::ReadOnly, ServerRole::Any]),
    ("preferSlave", &[ServerRole::ReadOnly, ServerRole::Any]),
];

#[derive(Clone)]
pub struct ServerHost {
    /// A host's name, or a socket's folder.
    pub name: String,
    pub port: u16,
    address: Option<IpAddr>,
    /// Whether this socket was found because the URL named no host. If it refuses, `localhost` is tried next.
    pub is_guessed: bool,
}

impl ServerHost {
    fn is_socket(&self) -> bool {
        self.name.starts_with('/') && self.address.is_none()
    }
}

#[derive(Clone)]
pub struct Postgres {
    hosts: Vec<ServerHost>,
    is_shuffled: bool,
    pub roles: &'static [ServerRole],
    pub timeout: Duration,
    pub tls: Tls,
    /// The options that all hosts share.
    options: PgConnectOptions,
    password: Option<String>,
    password_file: Option<PathBuf>,
    /// The zone that `PGTZ` or `options` asks for. sqlx overrides both with UTC.
    pub time_zone: Option<String>,
    pub shown: String,
}

impl Postgres {
    pub fn parse(url: &ServerUrl) -> Result<Self> {
        let mut parameters = settings::gather(url)?;
        let hosts = hosts(&mut parameters)?;
        let has_socket = hosts.iter().any(ServerHost::is_socket);
        let tls = settings::tls(&mut parameters, has_socket, !hosts.iter().all(ServerHost::is_socket))?;
        let jdbc_roles = parameters.choice("targetServerType", JDBC_TARGETS)?;
        let balance = parameters
            .choice("load_balance_hosts", &[("disable", false), ("random", true), ("false", false), ("true", true)])?;
        let password_file = parameters.text(&["passfile"]).map(|path| absolute(&path)).transpose()?;
        let options = shared_options(url, &mut parameters)?;
        let postgres = Self {
            time_zone: time_zone(&options),
            hosts,
            is_shuffled: balance.unwrap_or(false),
            roles: parameters.choice("target_session_attrs", TARGETS)?.or(jdbc_roles).unwrap_or(&[ServerRole::Any]),
            timeout: parameters.connect_timeout()?,
            tls,
            options,
            password: parameters.text(&["password"]),
            password_file: password_file.or_else(|| files::user_file(".pgpass", "pgpass.conf")),
            shown: format!("postgresql://{}", url.shown),
        };
        parameters.finish("sslmode, sslrootcert, sslcert, sslkey, channel_binding and target_session_attrs")?;
        Ok(postgres)
    }

    /// The hosts, in the order in which to try them this time.
    pub fn hosts(&self) -> Vec<&ServerHost> {
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        if self.is_shuffled {
            hosts.sort_by_cached_key(|_| getrandom::u32().unwrap_or(0));
        }
        hosts
    }

    /// Connects to `host`, or gives `None` if it does not have this role.
    pub async fn connect(&self, host: &ServerHost, role: ServerRole) -> sqlx::Result<Option<Connected>> {
        let (mut connection, options) = self.negotiate(host).await?;
        if role == ServerRole::Any {
            return Ok(Some((connection, options)));
        }
        let state = "SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('transaction_read_only')::bool";
        let rows = sqlx::raw_sql(state).fetch_all(&mut connection).await?;
        let column = if matches!(role, ServerRole::Primary | ServerRole::Standby) { 0 } else { 1 };
        let is_passive: bool = rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(column)?;
        if is_passive == matches!(role, ServerRole::ReadOnly | ServerRole::Standby) {
            return Ok(Some((connection, options)));
        }
        // A connection that fails to close is gone all the same.
        drop(connection.close().await);
        Ok(None)
    }

    /// Connects to a host. The modes `allow` and `prefer` try both with TLS and without, when the handshake fails or
    /// the server's rules refuse.
    async fn negotiate(&self, host: &ServerHost) -> sqlx::Result<Connected> {
        let connect = async |options: PgConnectOptions| Ok((options.connect().await?, options));
        let plain = self.options_for(host).ssl_mode(PgSslMode::Disable);
        if host.is_socket() || self.tls.mode == Mode::Disable {
            return connect(plain).await;
        }
        let encrypted = self.encrypted(plain.clone(), self.tls.certificates().await?);
        let (first, second) = match self.tls.mode {
            Mode::Allow => (plain, encrypted),
            Mode::Prefer => (encrypted, plain),
            _ => return connect(encrypted).await,
        };
        let is_refused = |error: &sqlx::Error| {
            is_rejection(error)
                || error.as_database_error().is_some_and(|error| error.code().as_deref() == Some("28000"))
        };
        // The error that a server has no TLS is the less informative one, so the other attempt's error is reported.
        let lacks_tls = |error: &sqlx::Error| matches!(error, sqlx::Error::Tls(_));
        match connect(first).await {
            Err(error) if is_refused(&error) => {
                connect(second).await.map_err(|next| if is_refused(&next) && !lacks_tls(&error) { error } else { next })
            }
            outcome => outcome,
        }
    }

    fn options_for(&self, host: &ServerHost) -> PgConnectOptions {
        let options = self.options.clone().host(&host.name).port(host.port);
        let names: &[&str] = if host.is_socket() { &[&host.name, "localhost"] } else { &[&host.name] };
        let user = options.get_username();
        let others = [&host.port.to_string(), options.get_database().unwrap_or(user), user];
        let password = self.password.clone().or_else(|| files::password(self.password_file.as_ref()?, names, others));
        let options = options.password(&password.unwrap_or_default());
        host.address.into_iter().fold(options, PgConnectOptions::hostaddr)
    }

    fn encrypted(&self, options: PgConnectOptions, Certificates { roots, identity }: Certificates) -> PgConnectOptions {
        let options = options.ssl_root_cert_from_pem(roots).ssl_mode(match self.tls.mode_when_encrypted() {
            Mode::VerifyFull => PgSslMode::VerifyFull,
            Mode::VerifyCa => PgSslMode::VerifyCa,
            _ if self.tls.mode == Mode::Prefer => PgSslMode::Prefer,
            _ => PgSslMode::Require,
        });
        match identity {
            Some((certificate, key)) => options.ssl_client_cert_from_pem(certificate).ssl_client_key_from_pem(key),
            None => options,
        }
    }
}

fn hosts(parameters: &mut Parameters) -> Result<Vec<ServerHost>> {
    let mut list = |name: &str| -> Vec<String> {
        parameters.text(&[name]).iter().flat_map(|text| text.split(',')).map(|item| item.trim().into()).collect()
    };
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&names.len())
        || ![0, count].contains(&addresses.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return invalid("the lists in host, hostaddr and port differ in length; give one of each for every host");
    }
    let item = |list: &[String], index: usize| list.get(index).cloned().filter(|item| !item.is_empty());
    let mut hosts = Vec::new();
    for index in 0..count {
        let port = parse_port(&item(&ports, if ports.len() == 1 { 0 } else { index }).unwrap_or_default(), PORT)?;
        let address = item(&addresses, index);
        let name = item(&names, index).or(address.clone());
        let address =
            address.map(|text| text.parse().or_else(|_| invalid("hostaddr must be an IP address"))).transpose()?;
        if name.is_none() {
            let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
            let folder = SOCKET_FOLDERS.into_iter().find(has_socket);
            hosts.extend(folder.map(|folder| ServerHost { name: folder.into(), port, address, is_guessed: true }));
        }
        hosts.push(ServerHost { name: name.unwrap_or("localhost".into()), port, address, is_guessed: false });
    }
    Ok(hosts)
}

fn time_zone(options: &PgConnectOptions) -> Option<String> {
    let mut settings =
        options.get_options().unwrap_or_default().split_whitespace().filter_map(|word| word.split_once('='));
    let in_options = settings.rfind(|(name, _)| ["timezone", "ctimezone"].contains(&&*normalized(name)));
    let in_environment = std::env::var("PGTZ").ok().filter(|zone| !["", "default"].contains(&&*normalized(zone)));
    in_environment.or(in_options.map(|(_, zone)| zone.into()))
}

fn shared_options(url: &ServerUrl, parameters: &mut Parameters) -> Result<PgConnectOptions> {
    // sqlx takes `options` whole only from a URL, where it also has `options[name]=value` for one setting.
    let mut for_sqlx = url::Url::parse("postgresql://").expect("it is a URL");
    let settings = url.query.iter().map(|(name, _)| decode(name)).filter(|name| name.starts_with("options["));
    for name in ["user", "dbname", "options"].map(String::from).into_iter().chain(settings) {
        for_sqlx.query_pairs_mut().extend_pairs(parameters.text(&[&name]).map(|value| (&name, value)));
    }
    let application = parameters.text(&["application_name", "fallback_application_name"]);
    for_sqlx.query_pairs_mut().extend_pairs(application.map(|name| ("application_name", name)));
    // PgBouncer refuses start-up parameters that it does not know.
    PgConnectOptions::from_url(&for_sqlx)
        .map(|options| options.extra_float_digits(None))
        .or_else(|error| invalid(format!("the database URL cannot be read: {error}")))
}
