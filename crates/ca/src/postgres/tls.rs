//! Ordinary TLS 1.2 or 1.3 toward the database, whose chain and name are always checked.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use weftls::internal::stock_provider;
use weftls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use weftls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use weftls::rustls::pki_types::pem::PemObject;
use weftls::rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, UnixTime,
};
use weftls::rustls::server::ParsedCertificate;
use weftls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use weftls::rustls::version::{TLS12, TLS13};
use weftls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};
use weftls_pki::online::RevocationList;
use weftls_pki::{Certificate, Identity, Passphrase, PrivateKey, Trust, file};

use super::url::Settings;

/// The URL's settings that start with `ssl`.
pub(super) struct Tls {
    roots: Roots,
    crls: Option<PathBuf>,
    /// A chain and its key.
    identity: Option<(PathBuf, PathBuf)>,
    passphrase: Option<Passphrase>,
    versions: &'static [&'static SupportedProtocolVersion],
    sends_name: bool,
}

enum Roots {
    Unstated,
    System,
    File(PathBuf),
    Given(Vec<Certificate>),
}

impl Tls {
    pub(super) fn new(
        settings: &mut Settings,
        given: Option<&[Certificate]>,
    ) -> Result<Self, String> {
        let [roots, crls, chain, key] = ["sslrootcert", "sslcrl", "sslcert", "sslkey"]
            .map(|name| settings.take(name).map(|path| PathBuf::from(&*path)));
        let roots = match (roots, given) {
            (Some(_), Some(_)) => return Err("give sslrootcert or other roots, not both".into()),
            (Some(path), None) if path.as_os_str() == "system" => Roots::System,
            (Some(path), None) => Roots::File(path),
            (None, Some(given)) => Roots::Given(given.to_vec()),
            (None, None) => Roots::Unstated,
        };
        if chain.is_none() && key.is_some() {
            return Err("sslkey needs sslcert".into());
        }
        let passphrase = settings.take("sslpassword");
        let passphrase = passphrase.map(|text| Passphrase::new(text.as_str()));
        let oldest = settings.choice("ssl_min_protocol_version", &VERSIONS)?;
        let newest = settings.choice("ssl_max_protocol_version", &VERSIONS[2..])?;
        // No server has offered compression since version 14.
        settings.choice("sslcompression", &["0", "1"])?;
        Ok(Self {
            roots,
            crls,
            identity: chain.map(|chain| (chain.clone(), key.unwrap_or(chain))),
            passphrase: passphrase.transpose().map_err(|error| error.to_string())?,
            versions: match (oldest, newest) {
                (Some("TLSv1.3"), Some("TLSv1.2")) => return Err("it allows no TLS version".into()),
                (Some("TLSv1.3"), _) => &BOTH[..1],
                (_, Some("TLSv1.2")) => &BOTH[1..],
                _ => &BOTH,
            },
            sends_name: settings.choice("sslsni", &["0", "1"])? != Some("0"),
        })
    }

    /// Whether a setting makes sense only with TLS.
    pub(super) fn is_asked_for(&self) -> bool {
        !matches!(self.roots, Roots::Unstated) || self.identity.is_some()
    }

    /// Reads the files each time, because certificates are renewed while a CA runs.
    pub(super) fn config(&self) -> Result<ClientConfig, Failure> {
        let builder = ClientConfig::builder_with_provider(stock_provider().into())
            .with_protocol_versions(self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.verifier()?));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, path)) => {
                let (name, bytes) = (path.display().to_string(), file::read(path)?);
                let key = PrivateKey::unlock(&name, &bytes, self.passphrase.as_ref())?;
                let (chain_name, chain) = (chain.display().to_string(), file::read(chain)?);
                let ours = Identity::from_bytes(&chain_name, &chain, &name, key.to_pem().as_ref())?;
                let key = CertifiedKey::new(ours.chain().to_vec(), ours.signing_key());
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
            }
        };
        config.enable_sni = self.sends_name;
        // `sslnegotiation=direct` needs it.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    fn verifier(&self) -> Result<Verifier, Failure> {
        let mut roots = RootCertStore::empty();
        let named = match &self.roots {
            Roots::Given(roots) => roots.clone(),
            Roots::File(path) => Trust::from_file(path)?.roots().to_vec(),
            Roots::System | Roots::Unstated => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                Vec::new()
            }
        };
        roots.add_parsable_certificates(named.iter().map(|root| root.der().clone()));
        if roots.is_empty() {
            return Err("there is no root to check its certificate under; give sslrootcert".into());
        }
        let mut crls = Vec::new();
        if let Some(path) = &self.crls {
            for list in RevocationList::all_in(&path.display().to_string(), &file::read(path)?)? {
                crls.push(CertificateRevocationListDer::from_pem_slice(
                    list.to_pem().as_bytes(),
                )?);
            }
        }
        let provider = stock_provider().into();
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider);
        Ok(Verifier {
            chains: chains.with_crls(crls).build()?,
            named,
        })
    }
}

/// rustls's verifier, except that a certificate that was named as a root may be the server's own.
///
/// PostgreSQL's manual makes such a certificate, and webpki refuses it for being a CA's.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    named: Vec<Certificate>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_own = |root: &&Certificate| root.der() == leaf && root.is_self_signed();
        let Some(own) = self.named.iter().find(is_own) else {
            return (self.chains).verify_server_cert(leaf, intermediates, name, ocsp, now);
        };
        if now < own.not_before() {
            return Err(CertificateError::NotValidYet.into());
        }
        if own.not_after() < now {
            return Err(CertificateError::Expired.into());
        }
        let has_only_common_name = own.dns_names().is_empty() && own.ip_addresses().is_empty();
        let is_host = |common: &str| common.eq_ignore_ascii_case(&name.to_str());
        if !(has_only_common_name && own.common_name().is_some_and(is_host)) {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

type Failure = Box<dyn Error + Send + Sync>;

static BOTH: [&SupportedProtocolVersion; 2] = [&TLS13, &TLS12];
const VERSIONS: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use weftls_pki::{Algorithm, Authority, Request};

    use super::super::url::Url;
    use super::*;

    fn classical(name: &str) -> Request {
        Request::new(name).algorithm(Algorithm::EcdsaP256)
    }

    /// The verdict on `leaf` as the certificate of `host`, so many days from now.
    fn judge(
        settings: &str,
        root: &Certificate,
        leaf: &Certificate,
        host: &'static str,
        days: i64,
    ) -> Result<(), rustls::Error> {
        let url = format!("postgres://{host}?{settings}");
        let url = Url::parse(&url, Some(std::slice::from_ref(root))).unwrap();
        let verifier = url.tls.unwrap().verifier().unwrap();
        let seconds = UnixTime::now()
            .as_secs()
            .saturating_add_signed(days * 86_400);
        let now = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        let name = host.try_into().unwrap();
        (verifier.verify_server_cert(leaf.der(), &[], &name, &[], now)).map(drop)
    }

    #[test]
    fn a_root_that_is_the_servers_own_certificate_needs_its_dates_and_its_name() {
        let server = Authority::new_root(&classical("db")).unwrap();
        let judge = |host, days| judge("", server.root(), server.root(), host, days);
        assert_eq!(judge("db", 0), Ok(()));
        assert!(judge("other", 0).is_err());
        assert_eq!(judge("db", -1), Err(CertificateError::NotValidYet.into()));
        assert_eq!(judge("db", 40_000), Err(CertificateError::Expired.into()));
    }

    #[test]
    fn a_server_on_the_list_in_sslcrl_is_refused() {
        let ca = Authority::new_root(&classical("root")).unwrap();
        let [kept, stolen] = [(); 2].map(|()| ca.issue(&classical("db")).unwrap());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, ca.crl(&[stolen.leaf()]).unwrap()).unwrap();
        let settings = format!("sslcrl={}", file.path().display());
        let verdict = |root, server: &Identity| judge(&settings, root, server.leaf(), "db", 0);
        assert_eq!(verdict(ca.root(), &kept), Ok(()));
        assert_eq!(
            verdict(ca.root(), &stolen),
            Err(CertificateError::Revoked.into())
        );
        // Naming it as a root does not get it past the list.
        assert!(verdict(stolen.leaf(), &stolen).is_err());
    }

    #[test]
    fn settings_reach_the_handshake() {
        let tls = |settings: &str| {
            let url = Url::parse(&format!("postgres://db?{settings}"), None);
            url.unwrap().tls.unwrap()
        };
        assert!(matches!(tls("sslrootcert=system").roots, Roots::System));
        let root = Authority::new_root(&classical("root")).unwrap();
        for (settings, sends_name) in [("", true), ("sslsni=0", false)] {
            let roots = Roots::Given(root.chain().to_vec());
            let config = Tls {
                roots,
                ..tls(settings)
            }
            .config()
            .unwrap();
            assert_eq!(config.enable_sni, sends_name);
            assert_eq!(config.alpn_protocols, [b"postgresql"]);
        }
    }
}
