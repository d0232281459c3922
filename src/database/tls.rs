//! How far a server is checked, and against which authorities.

use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    AlertDescription, CertificateError, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::{
    parameters::{BOOLEANS, Parameter, Parameters},
    url::{absolute, invalid},
};
use crate::error::Result;

// sqlx trusts `webpki_roots` beside the roots that it is given, so `Cargo.toml` replaces that list with an empty one.
const _: () = assert!(webpki_roots::TLS_SERVER_ROOTS.is_empty());

/// libpq's `sslmode`s, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The names of the modes: libpq's, and then MySQL's.
pub const MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
    ("disabled", Mode::Disable),
    ("preferred", Mode::Prefer),
    ("required", Mode::Require),
    ("verify-identity", Mode::VerifyFull),
];

/// The modes that a URL's parameters ask for, each with the parameter's name. Drivers have many ways to ask.
#[derive(Default)]
pub struct RequestedModes(Vec<(Mode, String)>);

impl RequestedModes {
    pub fn add(&mut self, mode: Mode, name: &str) {
        self.0.push((mode, name.into()));
    }

    /// Reads a parameter whose value names a mode.
    pub fn read(&mut self, parameters: &mut Parameters, name: &str, modes: &[(&str, Mode)]) -> Result<Option<Mode>> {
        let Some(given) = parameters.take(name) else { return Ok(None) };
        let mode = given.choice(modes)?;
        self.add(mode, &given.name);
        Ok(Some(mode))
    }

    /// Reads a parameter that asks for `mode` when it is true. One that asks for TLS needs no value.
    pub fn read_flag(&mut self, parameters: &mut Parameters, name: &str, mode: Mode) -> Result<Option<bool>> {
        let Some(given) = parameters.take(name) else { return Ok(None) };
        let is_set = (given.value.is_empty() && mode != Mode::Disable) || given.choice(BOOLEANS)?;
        if is_set {
            self.add(mode, &given.name);
        }
        Ok(Some(is_set))
    }

    /// Reads what drivers for either database have in common.
    pub fn read_common(&mut self, parameters: &mut Parameters) -> Result<()> {
        let switch = BOOLEANS.iter().map(|&(name, is_on)| (name, if is_on { Mode::Require } else { Mode::Disable }));
        let of_node =
            [(r#"{"rejectUnauthorized":true}"#, Mode::VerifyFull), (r#"{"rejectUnauthorized":false}"#, Mode::Require)];
        let choices: Vec<_> = switch.chain(MODES.iter().copied()).chain(of_node).collect();
        self.read(parameters, "ssl", &choices)?;
        self.read(parameters, "useSSL", &choices[..BOOLEANS.len()])?;
        self.read_flag(parameters, "requiressl", Mode::Require)?;
        // Prisma's other value only waives a check.
        if parameters.choice("sslaccept", &[("strict", true), ("accept_invalid_certs", false)])? == Some(true) {
            self.add(Mode::VerifyFull, "sslaccept");
        }
        Ok(())
    }

    /// Returns the strongest mode that was requested. Switching TLS off while asking for it is an error.
    pub fn strongest(&self) -> Result<Option<Mode>> {
        match (self.0.iter().min(), self.0.iter().max()) {
            (Some((Mode::Disable, off)), Some((mode, on))) if *mode >= Mode::Require => {
                invalid(format!("{off} switches TLS off, but {on} asks for it; remove one of them"))
            }
            (_, strongest) => Ok(strongest.map(|(mode, _)| *mode)),
        }
    }
}

/// What was read, or why it could not be.
type Read<T> = std::result::Result<T, String>;

/// Certificates or a key. A file is read for each new connection, so it can be renewed in place.
#[derive(Clone)]
pub enum Pem {
    File(PathBuf),
    Folder(PathBuf),
    Inline(String),
}

impl Pem {
    pub fn named(parameter: Parameter) -> Result<Self> {
        let is_inline = parameter.value.trim_start().starts_with("-----BEGIN");
        if is_inline { Ok(Self::Inline(parameter.value)) } else { absolute(&parameter.value).map(Self::File) }
    }

    fn read(&self, what: &str) -> Read<Vec<u8>> {
        let unreadable = |path: &Path, error| format!("the {what} {} cannot be read ({error})", path.display());
        match self {
            Self::File(path) => std::fs::read(path).map_err(|error| unreadable(path, error)),
            Self::Folder(path) => Ok(to_pem(rustls_native_certs::load_certs_from_paths(None, Some(path)).certs)),
            Self::Inline(text) => Ok(text.clone().into()),
        }
    }
}

/// Writes certificates as PEM. It leaves out any that cannot serve as an authority, since one of those would make sqlx
/// refuse them all.
fn to_pem(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Vec<u8> {
    let usable = certificates.into_iter().filter(|der| RootCertStore::empty().add(der.clone()).is_ok());
    let blocks = usable.map(|der| {
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der))
    });
    blocks.collect::<String>().into()
}

/// The authorities that may have signed the server's certificate.
#[derive(Clone)]
pub enum Roots {
    /// Only these authorities are trusted.
    Given(Vec<Pem>),
    /// The machine's authorities are trusted, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    System,
    /// The machine's authorities and Mozilla's are trusted, so that a container without certificates reaches a hosted
    /// database.
    Public,
}

impl Roots {
    fn read(&self) -> Read<Vec<u8>> {
        let system = || rustls_native_certs::load_native_certs().certs;
        let (pem, problem) = match self {
            Self::Given(sources) => {
                let texts = sources.iter().map(|source| source.read("CA file")).collect::<Read<Vec<_>>>()?;
                let certificates = texts.iter().flat_map(|text| CertificateDer::pem_slice_iter(text).flatten());
                (to_pem(certificates), "the CA file or folder holds no certificate in PEM form")
            }
            Self::System => (to_pem(system()), "this machine has no trusted certificates"),
            Self::Public => {
                return Ok(to_pem(
                    system().into_iter().chain(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned()),
                ));
            }
        };
        if pem.is_empty() { Err(problem.into()) } else { Ok(pem) }
    }
}

#[derive(Clone)]
pub struct Tls {
    pub mode: Mode,
    pub roots: Roots,
    /// The client's certificate and its key.
    pub identity: Option<(Pem, Pem)>,
}

/// What one connection needs of [`Tls`], in PEM form.
#[derive(Default)]
pub struct Certificates {
    pub roots: Vec<u8>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    /// The mode of a connection that does use TLS. As in libpq, a CA that is given is checked in every mode.
    pub fn mode_when_encrypted(&self) -> Mode {
        self.mode.max(if matches!(self.roots, Roots::Given(_)) { Mode::VerifyCa } else { Mode::Require })
    }

    pub async fn certificates(&self) -> sqlx::Result<Certificates> {
        if self.mode == Mode::Disable || (self.mode_when_encrypted() == Mode::Require && self.identity.is_none()) {
            return Ok(Certificates::default());
        }
        let tls = self.clone();
        let read = tokio::task::spawn_blocking(move || tls.read()).await.expect("the runtime outlives its tasks");
        read.map_err(|problem| sqlx::Error::Configuration(problem.into()))
    }

    fn read(&self) -> Read<Certificates> {
        let roots = if self.mode_when_encrypted() == Mode::Require { Vec::new() } else { self.roots.read()? };
        let Some((certificate, key)) = &self.identity else { return Ok(Certificates { roots, identity: None }) };
        let (certificate, key) = (certificate.read("client certificate")?, key.read("client key")?);
        if PrivateKeyDer::from_pem_slice(&key).is_err() {
            return Err("the client key must be in PEM form, without a password".into());
        }
        Ok(Certificates { roots, identity: Some((certificate, key)) })
    }
}

/// Pairs a client's certificate with its key. `ca_name` is what this database calls the server's CA.
pub fn identity(certificate: Option<Pem>, key: Option<Pem>, ca_name: &str) -> Result<Option<(Pem, Pem)>> {
    match (certificate, key) {
        // Prisma's `sslcert` is the server's CA.
        (Some(_), None) => invalid(format!(
            "a client certificate (sslcert) needs its key (sslkey); if it is the server's CA, give it as {ca_name}"
        )),
        (certificate, key) => Ok(certificate.zip(key)),
    }
}

/// Whether the server offers no TLS, or one side does not trust the other's certificate.
///
/// Other failures may be limits of rustls that libpq does not have, so they are no reason to go without TLS.
pub fn is_rejection(error: &sqlx::Error) -> bool {
    use CertificateError::{BadSignature, ExpiredContext, UnknownIssuer};

    let sqlx::Error::Io(error) = error else { return matches!(error, sqlx::Error::Tls(_)) };
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(
            rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature | ExpiredContext { .. })
                | rustls::Error::AlertReceived(AlertDescription::UnknownCA | AlertDescription::DecryptError)
        )
    )
}

/// Whether a handshake failed, or the server offered none. rustls reports a bad certificate as invalid data.
pub fn is_tls_failure(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(error) => error.kind() == std::io::ErrorKind::InvalidData,
        other => matches!(other, sqlx::Error::Tls(_)),
    }
}
