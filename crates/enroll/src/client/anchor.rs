//! The ways in which a host knows its CA.

use std::path::Path;

use weftls::rustls::client::verify_server_name;
use weftls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use weftls::rustls::server::ParsedCertificate;
use weftls_pki::online::{self, Bundle};
use weftls_pki::{Certificate, Trust, Usage};

use super::error::Error;
use super::held::{Held, Trusted};
use crate::wire::Fingerprint;

/// One way of knowing the CA.
#[derive(Default)]
pub(super) struct Anchor {
    roots: Vec<Certificate>,
    /// Stands for a root that the server will have to show.
    root_hash: Option<[u8; 32]>,
    issuer: Option<[u8; 32]>,
    /// What a host that has joined trusts, and its revocation lists.
    trusted: Option<Trusted>,
    /// Where it came from, for messages.
    pub(super) origin: String,
}

impl Anchor {
    pub(super) fn held(held: &Held) -> Self {
        Self {
            issuer: Some(held.issuer),
            trusted: Some(held.trusted.clone()),
            ..Self::roots(held.trusted.roots.clone(), "the identity directory")
        }
    }

    /// The roots in a file. If one intermediate stands beside them, that is the issuer.
    pub(super) fn file(path: &Path) -> Result<Self, Error> {
        let all = Trust::from_file(path)?.roots().to_vec();
        let roots = Bundle::of_certificates(all.clone()).roots();
        let below = all
            .iter()
            .filter(|ca| !roots.contains(ca))
            .collect::<Vec<_>>();
        Ok(Self {
            issuer: (below.len() == 1).then(|| online::key_hash(below[0])),
            ..Self::roots(roots, &path.display().to_string())
        })
    }

    fn roots(roots: Vec<Certificate>, origin: &str) -> Self {
        Self {
            roots,
            origin: origin.to_owned(),
            ..Self::default()
        }
    }

    pub(super) fn fingerprint(fingerprint: Fingerprint, origin: &str) -> Self {
        Self {
            root_hash: Some(fingerprint.root),
            issuer: fingerprint.issuer,
            ..Self::roots(Vec::new(), origin)
        }
    }

    pub(super) fn pins_issuer(&self) -> bool {
        self.issuer.is_some()
    }

    /// Checks that `chain` is our CA's, and returns the roots that this anchor leads to.
    ///
    /// Anyone may have sent `history`: only its hashes and signatures count.
    pub(super) fn judge(
        &self,
        chain: &[CertificateDer<'_>],
        name: Option<&ServerName<'_>>,
        history: &Bundle,
    ) -> Result<Vec<Certificate>, Error> {
        let is_named = |root: &&Certificate| Some(online::fingerprint(root)) == self.root_hash;
        let mut roots = self.roots.clone();
        roots.extend(history.certificates().iter().filter(is_named).cloned());
        if roots.is_empty() {
            return Err(Error::untrusted("it has no root with that fingerprint"));
        }
        let successors = history.vouched_roots(&roots).into_iter();
        let successors: Vec<_> = successors.filter(|root| !roots.contains(root)).collect();
        roots.extend(successors);

        let Some((leaf, intermediates)) = chain.split_first() else {
            return Err(Error::untrusted("it has no certificate"));
        };
        let known = self.trusted.as_ref();
        let lists = known.map(|known| known.lists.clone()).unwrap_or_default();
        Trusted::new(roots.clone(), lists, known)?.verify(chain, Usage::Server, UnixTime::now())?;
        if let Some(name) = name {
            let parsed = ParsedCertificate::try_from(leaf).map_err(Error::untrusted)?;
            verify_server_name(&parsed, name).map_err(Error::untrusted)?;
        }
        let known = intermediates
            .iter()
            .flat_map(|der| Certificate::from_der(der));
        let known: Vec<_> = known.chain(roots.clone()).collect();
        history.check_service(&Certificate::from_der(leaf)?, &known, self.issuer.as_ref())?;
        Ok(roots)
    }
}
