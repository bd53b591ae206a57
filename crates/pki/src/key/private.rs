use std::fmt;
use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::encoding::{AsDer, AsRawBytes};
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, PqdsaKeyPair, RsaKeyPair};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::sign::SigningKey;
use rustls_pki_types::PrivateKeyDer;
use zeroize::Zeroizing;

use super::envelope::{unwrap, wrap};
use super::{AddedKey, Passphrase, PublicKey, fn_dsa, lula, ml_dsa, slh_dsa};
use crate::algorithm::Family;
use crate::asn1::{self, INTEGER, OCTET_STRING, OID, Reader, explicit, implicit};
use crate::pem::{self, Block, Kind};
use crate::{Algorithm, Error, file};

/// A long-term private key. Clones share it, and it is wiped with the last of them.
#[derive(Clone)]
pub struct PrivateKey(Arc<Inner>);

struct Inner {
    algorithm: Algorithm,
    pkcs8: Secret,
    spki: Vec<u8>,
    signing_key: Arc<dyn SigningKey>,
}

type Secret = Zeroizing<Vec<u8>>;

impl PrivateKey {
    /// Makes a new key.
    pub fn generate(algorithm: Algorithm) -> Result<Self, Error> {
        let failed = || Error::invalid(format!("generating a {algorithm} key failed"));
        if algorithm == Algorithm::Lula {
            // Not through `from_pkcs8`, which would compute the public key a second time.
            let secret = lula::generate().ok_or_else(failed)?;
            let pkcs8 = wrap(&algorithm.key_id(), &secret.to_bytes());
            return Self::new(algorithm, pkcs8, Arc::new(AddedKey { algorithm, secret }));
        }
        Self::from_pkcs8(&generate(algorithm).ok_or_else(failed)?, None)
    }

    /// Reads the one private key in a file: PEM or DER, and PKCS#8, SEC1 or PKCS#1.
    ///
    /// A LULA key uses the cache at `path` with `.cache` appended, if that file exists.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::from_bytes(&path.display().to_string(), &file::read(path)?)
    }

    /// Like [`from_file`](Self::from_file), for contents already read. `name` stands for the
    /// path, in errors and in looking for a cache.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        Self::unlock(name, bytes, None)
    }

    /// Like [`from_bytes`](Self::from_bytes), for a key that may be encrypted under `passphrase`.
    pub fn unlock(
        name: &str,
        bytes: &[u8],
        passphrase: Option<&Passphrase>,
    ) -> Result<Self, Error> {
        let mut blocks = pem::parse(name, bytes)?;
        for block in blocks.iter_mut().filter(|it| it.kind == Kind::EncryptedKey) {
            if let Some(passphrase) = passphrase {
                let plain = passphrase.decrypt(name, &block.der);
                block.der = plain.map_err(|error| error.at(block.place(name)))?;
                block.kind = Kind::Pkcs8;
            }
        }
        let mut keys = blocks.iter().filter(|block| block.kind.is_private_key());
        let Some(first) = keys.next() else {
            return Err(pem::none_found(name, "private key", &blocks));
        };
        let key = Self::from_block(name, first)?;
        for other in keys {
            if Self::from_block(name, other)?.public_key() != key.public_key() {
                let error = Error::invalid("a second, different private key; keep only one");
                return Err(error.at(other.place(name)));
            }
        }
        Ok(key)
    }

    /// Reads a LULA key for the upkeep of its cache: a certificate's, or one from
    /// [`weftls_lula::SigningKey::to_pem`]. Nothing is computed, and no file is opened.
    #[doc(hidden)]
    pub fn lula_from_bytes(
        name: &str,
        bytes: &[u8],
        options: weftls_lula::Options,
    ) -> Result<weftls_lula::SigningKey, Error> {
        let blocks = pem::parse(name, bytes).unwrap_or_default();
        let key = match blocks.iter().find(|block| block.kind == Kind::Pkcs8) {
            None => weftls_lula::SigningKey::from_pem(bytes, options),
            Some(block) => match unwrap(&block.der) {
                Some((id, secret)) if id == Algorithm::Lula.key_id().as_ref() => {
                    weftls_lula::SigningKey::from_bytes(weftls_lula::Set::Q40, secret, options)
                }
                _ => return Err(Error::invalid("not a LULA private key").at(block.place(name))),
            },
        };
        key.map_err(|cause| Error::invalid(cause.to_string()).at(name))
    }

    /// The key's algorithm.
    pub fn algorithm(&self) -> Algorithm {
        self.0.algorithm
    }

    /// The public half.
    pub fn public_key(&self) -> PublicKey<'_> {
        PublicKey::from_spki(&self.0.spki).expect("parsed when the key was loaded")
    }

    /// The key as rustls takes it.
    pub fn signing_key(&self) -> Arc<dyn SigningKey> {
        self.0.signing_key.clone()
    }

    /// Unencrypted PKCS#8. An ML-DSA key is written as its seed whenever that is known.
    pub fn to_pem(&self) -> Zeroizing<String> {
        Zeroizing::new(pem::encode("PRIVATE KEY", &self.0.pkcs8))
    }

    /// PKCS#8, encrypted if there is a `passphrase`.
    pub fn to_pem_under(
        &self,
        passphrase: Option<&Passphrase>,
    ) -> Result<Zeroizing<String>, Error> {
        match passphrase {
            Some(passphrase) => passphrase.encrypt(&self.0.pkcs8).map(Zeroizing::new),
            None => Ok(self.to_pem()),
        }
    }

    /// Signs the body of a certificate, request or revocation list, and assembles the whole.
    pub(crate) fn sign_x509(&self, body: &[u8]) -> Result<Vec<u8>, Error> {
        let (scheme, id) = self.algorithm().x509_scheme();
        let signer = self.0.signing_key.choose_scheme(&[scheme]);
        let signature = signer
            .and_then(|signer| signer.sign(body).ok())
            .ok_or_else(|| Error::invalid(format!("{} signing failed", self.algorithm())))?;
        let id = asn1::sequence(&[&id]);
        Ok(asn1::sequence(&[body, &id, &asn1::bits(&signature)]))
    }

    pub(crate) fn from_block(name: &str, block: &Block) -> Result<Self, Error> {
        match block.kind {
            Kind::Pkcs1 => Self::from_pkcs8(&wrap(&Algorithm::Rsa.key_id(), &block.der), None),
            Kind::Sec1 => sec1_key_id(&block.der)
                .ok_or_else(|| Error::invalid("the EC key is malformed or names no curve"))
                .and_then(|id| Self::from_pkcs8(&wrap(&id, &block.der), None)),
            Kind::EncryptedKey => Err(Error::unsupported(format!(
                "the private key is encrypted; decrypt it with `{}`",
                pem::decrypt_command(name)
            ))),
            _ => Self::from_pkcs8(&block.der, Some(name)),
        }
        .map_err(|error| error.at(block.place(name)))
    }

    fn from_pkcs8(pkcs8: &[u8], file: Option<&str>) -> Result<Self, Error> {
        let (id, secret) =
            unwrap(pkcs8).ok_or_else(|| Error::invalid("the private key is not valid PKCS#8"))?;
        let algorithm = Algorithm::of_key(id)?;
        let pkcs8 = match algorithm.family() {
            Family::MlDsa => normalise_ml_dsa(algorithm, secret)?,
            _ => Zeroizing::new(pkcs8.to_vec()),
        };
        let added = |secret| Arc::new(AddedKey { algorithm, secret }) as Arc<dyn SigningKey>;
        let signing_key = match algorithm.family() {
            Family::MlDsa => ml_dsa::load(algorithm, &pkcs8).map(added),
            Family::Classical => {
                any_supported_type(&PrivateKeyDer::Pkcs8(pkcs8.as_slice().into())).ok()
            }
            Family::FnDsa => fn_dsa::load(secret).map(added),
            Family::SlhDsa => slh_dsa::load(algorithm, secret).map(added),
            Family::Lula => lula::load(secret, file).map(added),
        };
        Self::new(
            algorithm,
            pkcs8,
            signing_key.ok_or_else(|| damaged(algorithm))?,
        )
    }

    fn new(
        algorithm: Algorithm,
        pkcs8: Secret,
        signing_key: Arc<dyn SigningKey>,
    ) -> Result<Self, Error> {
        let spki = signing_key.public_key().ok_or_else(|| damaged(algorithm))?;
        let spki = PublicKey::from_spki(&spki)?.spki().to_vec();
        Ok(Self(Arc::new(Inner {
            algorithm,
            pkcs8,
            spki,
            signing_key,
        })))
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PrivateKey")
            .field(&self.algorithm())
            .finish()
    }
}

fn generate(algorithm: Algorithm) -> Option<Secret> {
    // Hosts that start from one snapshot must not all enrol with the same key.
    weftls_os::stir_generator(aws_lc_rs::rand::fill).ok()?;
    let copy = |pkcs8: &[u8]| Some(Zeroizing::new(pkcs8.to_vec()));
    let ecdsa = |curve| {
        copy(
            EcdsaKeyPair::generate(curve)
                .ok()?
                .to_pkcs8v1()
                .ok()?
                .as_ref(),
        )
    };
    match (algorithm, algorithm.family()) {
        (Algorithm::EcdsaP256, _) => ecdsa(&signature::ECDSA_P256_SHA256_ASN1_SIGNING),
        (Algorithm::EcdsaP384, _) => ecdsa(&signature::ECDSA_P384_SHA384_ASN1_SIGNING),
        (Algorithm::EcdsaP521, _) => ecdsa(&signature::ECDSA_P521_SHA512_ASN1_SIGNING),
        (Algorithm::Ed25519, _) => {
            copy(Ed25519KeyPair::generate().ok()?.to_pkcs8v1().ok()?.as_ref())
        }
        (_, Family::Classical) => {
            let key = RsaKeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa3072).ok()?;
            copy(key.as_der().ok()?.as_ref())
        }
        (_, Family::MlDsa) => {
            let mut seed = Zeroizing::new([0; ML_DSA_SEED_LEN]);
            aws_lc_rs::rand::fill(&mut *seed).ok()?;
            Some(wrap_ml_dsa(algorithm, implicit(0), &*seed))
        }
        (_, Family::FnDsa) => Some(wrap(&algorithm.key_id(), &fn_dsa::generate())),
        (_, Family::SlhDsa) => Some(wrap(&algorithm.key_id(), &slh_dsa::generate(algorithm)?)),
        (_, Family::Lula) => unreachable!("the caller makes these"),
    }
}

/// Takes the three forms of RFC 9881 and the untagged ones that came before it, and gives PKCS#8
/// with the seed alone if there is one.
fn normalise_ml_dsa(algorithm: Algorithm, secret: &[u8]) -> Result<Secret, Error> {
    let (expanded_len, public_len) = match algorithm {
        Algorithm::MlDsa44 => (2560, 1312),
        Algorithm::MlDsa65 => (4032, 1952),
        _ => (4896, 2592),
    };
    if secret.len() == ML_DSA_SEED_LEN {
        return Ok(wrap_ml_dsa(algorithm, implicit(0), secret));
    }
    if secret.len() == expanded_len {
        return Ok(wrap_ml_dsa(algorithm, OCTET_STRING, secret));
    }
    if let Some(seed) = asn1::only(implicit(0), secret) {
        return Ok(wrap_ml_dsa(algorithm, implicit(0), seed));
    }
    if let Some(mut expanded) = asn1::only(OCTET_STRING, secret) {
        // oqs-provider appended the public key.
        if expanded.len() == expanded_len + public_len {
            expanded = &expanded[..expanded_len];
        }
        return Ok(wrap_ml_dsa(algorithm, OCTET_STRING, expanded));
    }

    let both = || {
        let mut both = Reader::sequence(secret)?;
        let (seed, expanded) = (both.contents(OCTET_STRING)?, both.contents(OCTET_STRING)?);
        let key = PqdsaKeyPair::from_seed(ml_dsa::parameters(algorithm), seed).ok()?;
        Some((seed, expanded, key.private_key().as_raw_bytes().ok()?))
    };
    let (seed, expanded, derived) = both().ok_or_else(|| damaged(algorithm))?;
    aws_lc_rs::constant_time::verify_slices_are_equal(expanded, derived.as_ref()).map_err(
        |_| {
            Error::invalid(format!(
                "the seed and the expanded form of the {algorithm} key disagree"
            ))
        },
    )?;
    Ok(wrap_ml_dsa(algorithm, implicit(0), seed))
}

fn wrap_ml_dsa(algorithm: Algorithm, form: u8, secret: &[u8]) -> Secret {
    let choice = Zeroizing::new(asn1::encode(form, &[secret]));
    wrap(&algorithm.key_id(), &choice)
}

fn sec1_key_id(sec1: &[u8]) -> Option<Vec<u8>> {
    const EC_PUBLIC_KEY: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 2, 1];
    let mut fields = Reader::sequence(sec1)?;
    fields.contents(INTEGER)?;
    fields.contents(OCTET_STRING)?;
    let curve = fields.contents(explicit(0))?;
    Some([&asn1::encode(OID, &[EC_PUBLIC_KEY]), curve].concat())
}

fn damaged(algorithm: Algorithm) -> Error {
    Error::invalid(match algorithm {
        Algorithm::Rsa => "the RSA key is damaged, or not of 2048 to 8192 bits".to_owned(),
        _ => format!("the {algorithm} key is damaged"),
    })
}

const ML_DSA_SEED_LEN: usize = 32;
