//! A MySQL or MariaDB URL, with the meaning that their clients and drivers give its parameters.

use std::time::Duration;

use sqlx::{
    ConnectOptions, MySqlConnection,
    mysql::{MySqlConnectOptions, MySqlSslMode},
};

use super::{
    parameters::{BOOLEANS, Parameters, normalized},
    tls::{self, Certificates, MODES, Mode, Pem, RequestedModes, Roots, Tls},
    url::{ServerUrl, absolute, decode, invalid, parse_port},
};
use crate::error::Result;

const PORT: u16 = 3306;
/// SQLAlchemy's names for the drivers that check only the CA, unless they are asked for more.
const CA_ONLY_DRIVERS: [&str; 3] = ["mysqldb", "mysqlconnector", "mariadbconnector"];

#[derive(Clone)]
pub struct MySql {
    pub options: MySqlConnectOptions,
    pub timeout: Duration,
    tls: Tls,
    pub shown: String,
}

impl MySql {
    pub fn parse(url: &ServerUrl) -> Result<Self> {
        let mut parameters = Parameters::default();
        for (name, value) in &url.query {
            parameters.set(&decode(name), decode(&value.replace('+', " ")))?;
        }
        let mysql = Self {
            options: options(url, &mut parameters)?,
            timeout: parameters.connect_timeout()?,
            tls: read_tls(url.driver, &mut parameters)?,
            shown: format!("mysql://{}", url.shown),
        };
        parameters.finish("ssl-mode, ssl-ca, ssl-capath, ssl-cert and ssl-key")?;
        Ok(mysql)
    }

    /// Connects with `options`, which are this address's own, adjusted by the caller.
    pub async fn connect(&self, options: MySqlConnectOptions) -> sqlx::Result<MySqlConnection> {
        let Certificates { roots, identity } = self.tls.certificates().await?;
        let mut options = options.ssl_ca_from_pem(roots).ssl_mode(match self.tls.mode_when_encrypted() {
            _ if self.tls.mode == Mode::Disable => MySqlSslMode::Disabled,
            Mode::VerifyFull => MySqlSslMode::VerifyIdentity,
            Mode::VerifyCa => MySqlSslMode::VerifyCa,
            _ if self.tls.mode == Mode::Require => MySqlSslMode::Required,
            _ => MySqlSslMode::Preferred,
        });
        if let Some((certificate, key)) = identity {
            options = options.ssl_client_cert_from_pem(certificate).ssl_client_key_from_pem(key);
        }
        match options.connect().await {
            // A preference with a CA still allows a server that offers no TLS.
            Err(sqlx::Error::Tls(cause))
                if self.tls.mode < Mode::Require && cause.to_string().contains("does not support") =>
            {
                options.ssl_mode(MySqlSslMode::Disabled).connect().await
            }
            outcome => outcome,
        }
    }
}

fn options(url: &ServerUrl, parameters: &mut Parameters) -> Result<MySqlConnectOptions> {
    let [(host, port)] = &url.hosts[..] else {
        return invalid("a MySQL URL takes one host; name a router or a proxy to reach several");
    };
    let mut part =
        |names: &[&str], in_url: &str| parameters.text(names).or((!in_url.is_empty()).then(|| in_url.into()));
    let Some(database) = part(&["database", "db"], &url.database) else {
        return invalid("the MySQL URL names no database; use mysql://user:password@host/database");
    };
    let port = parse_port(&part(&["port"], port).unwrap_or_default(), PORT)?;
    let mut options = MySqlConnectOptions::new().database(&database).port(port);
    type Setter = fn(MySqlConnectOptions, &str) -> MySqlConnectOptions;
    let (socket, host) = if host.starts_with('/') { (&**host, "") } else { ("", &**host) };
    let settings: [(_, Setter); 6] = [
        (part(&["host"], host), MySqlConnectOptions::host),
        (part(&["unix_socket", "socket", "socketPath"], socket), |options, path| options.socket(path)),
        (part(&["user"], &url.user), MySqlConnectOptions::username),
        (part(&["password", "passwd"], &url.password), MySqlConnectOptions::password),
        (part(&["tls-sni-servername"], ""), MySqlConnectOptions::tls_sni_servername),
        (part(&["collation"], "").and_then(|name| unicode_collation(&name)), MySqlConnectOptions::collation),
    ];
    for (value, set) in settings {
        options = value.iter().fold(options, |options, value| set(options, value));
    }
    Ok(options)
}

/// The connection is always in utf8mb4, whatever `charset` says, since that is the form of Perdure's text and the
/// server converts to each column's. A collation is kept if utf8mb4 has it.
fn unicode_collation(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    let (charset, rest) = name.split_once('_')?;
    charset.starts_with("utf8").then(|| format!("utf8mb4_{rest}"))
}

fn read_tls(driver: &str, parameters: &mut Parameters) -> Result<Tls> {
    let mut requested = RequestedModes::default();
    // MariaDB's JDBC driver has `trust`, and Go's driver has `tls`.
    let stated = requested.read(parameters, "ssl-mode", &[MODES, &[("trust", Mode::Require)]].concat())?;
    let of_go = [
        ("true", Mode::VerifyFull),
        ("false", Mode::Disable),
        ("skip-verify", Mode::Require),
        ("preferred", Mode::Prefer),
    ];
    requested.read(parameters, "tls", &of_go)?;
    requested.read_common(parameters)?;
    let mut flags = |names: &[&str], mode| -> Result<Option<bool>> {
        names.iter().try_fold(None, |found, name| Ok(found.max(requested.read_flag(parameters, name, mode)?)))
    };
    flags(&["ssl_disabled", "skip-ssl"], Mode::Disable)?;
    let checks_ca = flags(&["ssl_verify_cert", "verifyServerCertificate"], Mode::VerifyCa)?;
    let checks_name =
        flags(&["ssl_verify_identity", "ssl_check_hostname", "ssl-verify-server-cert"], Mode::VerifyFull)?;
    if parameters.choice("trustServerCertificate", BOOLEANS)? == Some(false) {
        requested.add(Mode::VerifyFull, "trustServerCertificate");
    }
    refuse_other_checks(parameters)?;

    let (file, folder) = (parameters.take_filled(&["ssl-ca"]), parameters.take_filled(&["ssl-capath"]));
    // With a CA alone, MySQL's client (`ssl-ca`) checks the CA, and PyMySQL (`ssl_ca`) the host's name as well.
    let implied = file.as_ref().or(folder.as_ref()).map(|ca| {
        let is_ca_only =
            ca.name.contains('-') || CA_ONLY_DRIVERS.contains(&driver) || checks_name.or(checks_ca).is_some();
        if is_ca_only { Mode::VerifyCa } else { Mode::VerifyFull }
    });
    let folder = folder.map(|folder| absolute(&folder.value).map(Pem::Folder));
    let given = file.map(Pem::named).into_iter().chain(folder).collect::<Result<Vec<_>>>()?;
    let mut pem = |name: &str| parameters.take_filled(&[name]).map(Pem::named).transpose();
    let identity = tls::identity(pem("ssl-cert")?, pem("ssl-key")?, "ssl-ca")?;

    let implied = implied.or(identity.is_some().then_some(Mode::Require));
    let mode = match (requested.strongest()?, stated) {
        // Anyone can get a certificate from a public authority, so there only the name proves something.
        (Some(Mode::VerifyCa), Some(Mode::VerifyCa)) if given.is_empty() => Mode::VerifyFull,
        (Some(mode), Some(_)) | (Some(mode @ Mode::Disable), None) => mode,
        (mode, _) if checks_ca == Some(false) => mode.max(implied.min(Some(Mode::Require))).unwrap_or(Mode::Prefer),
        (mode, _) => mode.max(implied).unwrap_or(Mode::Prefer),
    };
    let is_waived = checks_ca == Some(false) && mode < Mode::VerifyCa;
    Ok(Tls { mode, roots: if given.is_empty() || is_waived { Roots::Public } else { Roots::Given(given) }, identity })
}

/// Refuses the parameters that ask for checks that sqlx cannot make. Others with TLS in their names are refused later,
/// as unknown.
fn refuse_other_checks(parameters: &mut Parameters) -> Result<()> {
    if let Some(file) = parameters.take_filled(&[
        "read_default_file",
        "read_default_group",
        "option_files",
        "default_file",
        "default_group",
    ]) {
        return file.unsupported("an option file can ask for TLS checks, so put its settings in the URL");
    }
    for name in ["server_public_key", "server-public-key-path", "serverRSAPublicKeyFile", "serverPubKey"] {
        parameters.accept_only(name, &[])?;
    }
    parameters.accept_only("ssl-fips-mode", &["off"])?;
    for name in ["tls-version", "tls_versions", "enabledTLSProtocols"] {
        if let Some(list) = parameters.take_filled(&[name]).filter(|list| !normalized(&list.value).contains("tlsv12")) {
            return list.unsupported("it uses TLS 1.3, or else 1.2, so allow TLSv1.2");
        }
    }
    // A key that needs this password is refused when it is read.
    parameters.take("ssl_key_password");
    Ok(())
}
