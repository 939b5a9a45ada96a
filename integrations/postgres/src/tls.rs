//! From a URL to a connection's settings. `tokio-postgres` knows only whether TLS is wanted, so how
//! the server is verified is read here.

use std::{error::Error, fs::File, io::Read as _, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::{Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

/// A system's whole bundle has about 200 kB.
const LONGEST_ROOTS: u64 = 16 << 20;

type Read<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub(crate) fn read(url: &str) -> Read<(Config, MakeRustlsConnect)> {
    let url = url.trim();
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err("it does not start with postgres://".into());
    }
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let last = |key| form_urlencoded::parse(query.as_bytes()).filter(|it| it.0 == key).last();
    let [mode, roots] = ["sslmode", "sslrootcert"].map(|key| last(key).map(|it| it.1.into_owned()));
    let is_the_drivers =
        |pair: &&str| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert=");
    let rest: Vec<_> = query.split('&').filter(is_the_drivers).collect();
    let mut config: Config = format!("{address}?{}", rest.join("&")).parse()?;

    let usual = if roots.as_deref() == Some("system") { "verify-full" } else { "prefer" };
    let mode = mode.as_deref().unwrap_or(usual);
    config.ssl_mode(match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => {
            return Err(
                "`sslmode` must be disable, prefer, require, verify-ca or verify-full".into()
            );
        }
    });
    let is_verified = mode.starts_with("verify-") || mode != "disable" && roots.is_some();
    let roots = is_verified.then(|| roots_in(roots));
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
    let provider = ring::default_provider();
    let verifier = Verifier {
        // Anybody can get a certificate from a public root, so with those only the name proves anything.
        checks_the_name: mode == "verify-full"
            || last("sslrootcert").is_none_or(|it| it.1 == "system"),
        roots: roots.transpose()?,
        algorithms: provider.signature_verification_algorithms,
    };
    let tls = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    let tls = tls.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok((config, MakeRustlsConnect::new(tls.with_no_client_auth())))
}

fn roots_in(file: Option<String>) -> Read<RootCertStore> {
    let certificates = match file.filter(|it| it != "system") {
        Some(file) => certificates_in(&file)
            .map_err(|error| format!("`sslrootcert` {file} cannot be read: {error}"))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates) {
        (0, _) => {
            Err("there is no root certificate to verify with; name a PEM file in `sslrootcert`"
                .into())
        }
        _ => Ok(roots),
    }
}

fn certificates_in(file: &str) -> Read<Vec<CertificateDer<'static>>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(LONGEST_ROOTS).read_to_end(&mut bytes)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    Ok(CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?)
}

#[derive(Debug)]
struct Verifier {
    /// With none, the connection is encrypted but any server is accepted.
    roots: Option<RootCertStore>,
    checks_the_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            if self.checks_the_name {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, own, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
