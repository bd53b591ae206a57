use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rustls::sign::SigningKey;
use rustls_pki_types::{CertificateDer, UnixTime};

use crate::certificate::{MAX_INTERMEDIATES, order, remove_unrelated_cas};
use crate::{Algorithm, Certificate, Error, ErrorKind, PrivateKey, PublicKey, file};

/// A certificate chain and the key of its leaf: what an endpoint presents. Clones share it.
///
/// The key is known to match, the chain is in order, and it fits in a handshake.
#[derive(Clone)]
pub struct Identity(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    certificates: Vec<Certificate>,
    /// What came with them and is not sent: roots, and the certificates of unrelated CAs.
    left_out: Vec<Certificate>,
    chain: Vec<CertificateDer<'static>>,
    signing_key: Arc<dyn SigningKey>,
    private_key: Option<PrivateKey>,
    post_quantum: bool,
}

impl Identity {
    /// Reads a chain, in any order, and its key. The two paths may name the same file.
    pub fn from_files(cert: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self, Error> {
        let (cert, key) = (cert.as_ref(), key.as_ref());
        let cert_bytes = file::read(cert)?;
        // A second read could see a newer file, or a pipe that is now empty.
        let key_bytes = (key != cert).then(|| file::read(key)).transpose()?;
        Self::from_bytes(
            &cert.display().to_string(),
            &cert_bytes,
            &key.display().to_string(),
            key_bytes.as_ref().unwrap_or(&cert_bytes),
        )
    }

    /// Like [`from_files`](Self::from_files), for contents already read. Errors use the names.
    pub fn from_bytes(
        cert_name: &str,
        cert: &[u8],
        key_name: &str,
        key: &[u8],
    ) -> Result<Self, Error> {
        let all = Certificate::all_in(cert_name, cert)?;
        let key = PrivateKey::from_bytes(key_name, key)?;
        let mut related = all.clone();
        if let Some(leaf) = all.iter().find(|it| it.public_key() == key.public_key()) {
            remove_unrelated_cas(leaf, &mut related);
        }
        let chain = chain_of(&related, key_name, |public| public == key.public_key());
        let mut identity = chain
            .and_then(|chain| Self::assemble(chain, key.signing_key(), Some(key)))
            .map_err(|error| error.at(cert_name))?;
        let inner = Arc::make_mut(&mut identity.0);
        inner.left_out = all;
        inner.left_out.retain(|it| !inner.certificates.contains(it));
        Ok(identity)
    }

    /// Pairs a chain with a signer that the application supplies, such as an HSM.
    ///
    /// If the signer does not tell its [`public_key`](SigningKey::public_key), it is asked for one
    /// signature to show that it matches.
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: Arc<dyn SigningKey>,
    ) -> Result<Self, Error> {
        let certificates = chain.iter().map(|der| Certificate::from_der(der));
        let certificates = certificates.collect::<Result<Vec<_>, _>>()?;
        let chain = match key.public_key() {
            Some(spki) => chain_of(&certificates, "the signer", |public| {
                public.spki() == &*spki
            }),
            None => {
                const MESSAGE: &[u8] = b"weftls: does this key match its certificate?";
                let algorithms = certificates.iter().map(Certificate::algorithm);
                let schemes: Vec<_> = algorithms
                    .flat_map(Algorithm::tls_schemes)
                    .copied()
                    .collect();
                let proof = key
                    .choose_scheme(&schemes)
                    .map(|signer| Ok((signer.scheme(), signer.sign(MESSAGE)?)))
                    .transpose()
                    .map_err(|error: rustls::Error| {
                        Error::invalid(format!("the signer failed: {error}"))
                    })?;
                chain_of(&certificates, "the signer", |public| {
                    proof.as_ref().is_some_and(|(scheme, signature)| {
                        public.verify(*scheme, MESSAGE, signature).is_ok()
                    })
                })
            }
        }?;
        Self::assemble(chain, key, None)
    }

    /// The leaf and its intermediates, as sent to a peer. A self-signed root is left out.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.chain
    }

    /// [`chain`](Self::chain) as PEM.
    pub fn chain_pem(&self) -> String {
        self.0
            .certificates
            .iter()
            .map(Certificate::to_pem)
            .collect()
    }

    /// The endpoint's own certificate.
    pub fn leaf(&self) -> &Certificate {
        &self.0.certificates[0]
    }

    /// The leaf's key, as rustls takes it.
    pub fn signing_key(&self) -> Arc<dyn SigningKey> {
        self.0.signing_key.clone()
    }

    /// The leaf's key, unless the application supplied the signer.
    pub fn private_key(&self) -> Option<&PrivateKey> {
        self.0.private_key.as_ref()
    }

    /// The algorithm of the leaf's key.
    pub fn algorithm(&self) -> Algorithm {
        self.leaf().algorithm()
    }

    /// Whether every key and signature in the chain is post-quantum.
    pub fn is_post_quantum(&self) -> bool {
        self.0.post_quantum
    }

    /// The earliest expiry in the chain. [`Trust::check_own`](crate::Trust::check_own) tells when
    /// peers will begin to refuse it.
    pub fn not_after(&self) -> UnixTime {
        let expiries = self.0.certificates.iter().map(Certificate::not_after);
        expiries.fold(self.leaf().not_after(), Ord::min)
    }

    /// Fails if `chain`, leaf first, could never be sent in a handshake.
    pub fn check_chain(chain: &[Certificate]) -> Result<(), Error> {
        match chain.is_empty() {
            true => Err(Error::invalid("the chain is empty")),
            false => presentable(chain.to_vec()).map(drop),
        }
    }

    pub(crate) fn certificates(&self) -> &[Certificate] {
        &self.0.certificates
    }

    pub(crate) fn left_out(&self) -> &[Certificate] {
        &self.0.left_out
    }

    pub(crate) fn into_post_quantum(mut self) -> Self {
        Arc::make_mut(&mut self.0).post_quantum = true;
        self
    }

    /// `chain` starts with the certificate of `signing_key`.
    pub(crate) fn assemble(
        chain: Vec<Certificate>,
        signing_key: Arc<dyn SigningKey>,
        private_key: Option<PrivateKey>,
    ) -> Result<Self, Error> {
        let certificates = presentable(chain)?;
        let post_quantum = certificates.iter().all(|certificate| {
            let signature = certificate.signature_algorithm();
            certificate.algorithm().is_post_quantum()
                && signature.is_some_and(Algorithm::is_post_quantum)
        });
        Ok(Self(Arc::new(Inner {
            chain: certificates.iter().map(|c| c.der().clone()).collect(),
            certificates,
            left_out: Vec::new(),
            signing_key,
            private_key,
            post_quantum,
        })))
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(self.leaf()).finish()
    }
}

/// Finds the one certificate whose key `is_own`, and orders the others after it.
pub(crate) fn chain_of(
    all: &[Certificate],
    key_name: &str,
    is_own: impl Fn(PublicKey<'_>) -> bool,
) -> Result<Vec<Certificate>, Error> {
    let mut own = all
        .iter()
        .filter(|certificate| is_own(certificate.public_key()));
    let Some(leaf) = own.next() else {
        let first = all
            .first()
            .ok_or_else(|| Error::invalid("the chain is empty"))?;
        return Err(Error::new(
            ErrorKind::KeyMismatch,
            format!(
                "the key in {key_name} does not match the certificate {} ({}){}",
                first.fields().label(),
                first.algorithm(),
                if all.len() > 1 {
                    ", nor any after it"
                } else {
                    ""
                },
            ),
        ));
    };
    if let Some(other) = own.find(|other| *other != leaf) {
        return Err(Error::invalid(format!(
            "two certificates have the key in {key_name} (serials {} and {}); keep only one",
            leaf.serial(),
            other.serial()
        )));
    }
    order(leaf, all)
}

/// Drops the root from an ordered chain, and checks that a peer would take the rest.
pub(crate) fn presentable(mut chain: Vec<Certificate>) -> Result<Vec<Certificate>, Error> {
    let leaf = chain[0].clone();
    chain.retain(|certificate| *certificate == leaf || !certificate.is_self_signed());
    let size = chain
        .iter()
        .map(|certificate| certificate.der().len())
        .sum();
    check_limits(chain.len() - 1, size, leaf.algorithm())?;
    Ok(chain)
}

/// Refuses a CA under which not even the smallest leaf would fit in a handshake.
pub(crate) fn check_room_for_a_leaf(chain: &[Certificate]) -> Result<(), Error> {
    let sent = || {
        chain
            .iter()
            .filter(|certificate| !certificate.fields().is_self_signed())
    };
    let size: usize = sent().map(|certificate| certificate.der().len()).sum();
    let leaf_size = chain[0].algorithm().max_signature_len();
    check_limits(sent().count(), size + leaf_size, Algorithm::Ed25519)
}

fn check_limits(intermediates: usize, certificates: usize, leaf: Algorithm) -> Result<(), Error> {
    let too_large = |message: String| Err(Error::new(ErrorKind::TooLarge, message));
    if intermediates > MAX_INTERMEDIATES {
        return too_large(format!(
            "the chain has {intermediates} intermediates, and the limit is {MAX_INTERMEDIATES}"
        ));
    }
    let signature = leaf.max_signature_len();
    let size = certificates + signature + REST_OF_FLIGHT;
    if size > MAX_FLIGHT {
        return too_large(format!(
            "a handshake with this chain needs {size} bytes, and the limit is {MAX_FLIGHT} \
             ({certificates} of certificates, {signature} of signature, {REST_OF_FLIGHT} for the rest)"
        ));
    }
    Ok(())
}

/// What rustls will buffer of one side's handshake messages.
const MAX_FLIGHT: usize = 0xffff;
/// A full Looma signature, 4 KiB of CA names, the other messages and the framing.
const REST_OF_FLIGHT: usize = 10 << 10;
