//! Private keys under a passphrase: PKCS#8 with PBES2 (RFC 8018).

use std::fmt;
use std::path::Path;

use der::Decode;
use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::pkcs5::{self, pbes2};
use zeroize::Zeroizing;

use super::envelope::{unwrap, wrap};
use crate::algorithm::LULA_FILE_KEY;
use crate::asn1::{self, OCTET_STRING, SEQUENCE};
use crate::pem::{self, Kind};
use crate::{Error, file};

/// The passphrase of an encrypted private key. It is wiped when dropped.
#[derive(Clone)]
pub struct Passphrase(Zeroizing<String>);

impl Passphrase {
    /// Fails if `text` is empty.
    pub fn new(text: impl Into<String>) -> Result<Self, Error> {
        match Zeroizing::new(text.into()) {
            text if text.is_empty() => Err(Error::invalid("the passphrase is empty")),
            text => Ok(Self(text)),
        }
    }

    /// Reads the first line of a file, which may be a pipe.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let text = file::to_text(&file::read(path.as_ref())?);
        let line = text.split(['\r', '\n']).next().unwrap_or_default();
        Self::new(line).map_err(|error| error.at(path.as_ref().display()))
    }

    /// Encrypts a key of `weftls lula keygen`. Its identifier keeps it apart from a certificate's.
    #[doc(hidden)]
    pub fn encrypt_lula(&self, key: &weftls_lula::SigningKey) -> Result<String, Error> {
        self.encrypt(&wrap(&LULA_FILE_KEY, key.to_pem().as_bytes()))
    }

    /// Gives the contents of a LULA key's file as they would be without encryption.
    #[doc(hidden)]
    pub fn decrypt_lula(
        passphrase: Option<&Self>,
        name: &str,
        contents: Zeroizing<Vec<u8>>,
    ) -> Result<Zeroizing<Vec<u8>>, Error> {
        if !file::to_text(&contents).contains(LABEL) {
            return Ok(contents);
        }
        let blocks = pem::parse(name, &contents)?;
        let mut keys = blocks
            .iter()
            .filter(|block| block.kind == Kind::EncryptedKey);
        let plain = match (keys.next(), keys.next(), passphrase) {
            (None, ..) => return Ok(contents),
            (Some(key), None, Some(passphrase)) => passphrase.decrypt(name, &key.der),
            (_, Some(_), _) => Err(Error::invalid("the file holds more than one key")),
            (_, _, None) => Err(Error::invalid(
                "the private key is encrypted; give --passphrase-file",
            )),
        };
        let plain = plain.map_err(|error| error.at(name))?;
        Ok(match unwrap(&plain) {
            Some((id, text)) if id == LULA_FILE_KEY.as_ref() => Zeroizing::new(text.to_vec()),
            _ => plain,
        })
    }

    /// Returns the PKCS#8 inside an EncryptedPrivateKeyInfo from the file `name`.
    pub(super) fn decrypt(&self, name: &str, der: &[u8]) -> Result<Zeroizing<Vec<u8>>, Error> {
        let unsupported = || {
            Error::unsupported(format!(
                "the private key is damaged, or encrypted in a way that is not supported; convert \
                 it with `openssl pkcs8 -topk8 -v2 aes-256-cbc -in {name} -out converted.key`"
            ))
        };
        let info = EncryptedPrivateKeyInfoRef::from_der(der).map_err(|_| unsupported())?;
        let scheme = info.encryption_algorithm.pbes2().ok_or_else(unsupported)?;
        if let Some(scrypt) = scheme.kdf.scrypt() {
            let work = [scrypt.block_size, scrypt.parallelization].map(u128::from);
            if 128 * u128::from(scrypt.cost_parameter) * work[0] * work[1] > MAX_SCRYPT_BYTES {
                return Err(unsupported());
            }
        }
        let mut plain = Zeroizing::new(info.encrypted_data.as_bytes().to_vec());
        let length = match scheme.decrypt_in_place(&*self.0, &mut plain) {
            Err(pkcs5::Error::UnsupportedAlgorithm { .. }) => return Err(unsupported()),
            // One wrong passphrase in 256 leaves valid padding.
            decrypted => decrypted
                .ok()
                .filter(|plain| asn1::only(SEQUENCE, plain).is_some()),
        };
        let length = length.map(<[u8]>::len).ok_or_else(|| {
            Error::invalid("the passphrase is wrong, or the encrypted private key is damaged")
        })?;
        plain.truncate(length);
        Ok(plain)
    }

    /// Returns PEM that OpenSSL reads too: AES-256-CBC, with a key from PBKDF2-HMAC-SHA256.
    pub(super) fn encrypt(&self, pkcs8: &[u8]) -> Result<String, Error> {
        let encrypt = || {
            let (mut salt, mut iv) = ([0; 16], [0; 16]);
            weftls_os::fill_random(&mut salt).ok()?;
            weftls_os::fill_random(&mut iv).ok()?;
            let scheme = pbes2::Parameters::generate_pbkdf2_sha256_aes256cbc(ITERATIONS, &salt, iv);
            let scheme = pkcs5::EncryptionScheme::from(scheme.ok()?);
            let data = asn1::encode(OCTET_STRING, &[&scheme.encrypt(&*self.0, pkcs8).ok()?]);
            Some(asn1::sequence(&[
                &der::Encode::to_der(&scheme).ok()?,
                &data,
            ]))
        };
        let der = encrypt().ok_or_else(|| Error::invalid("encrypting the private key failed"))?;
        Ok(pem::encode(LABEL, &der))
    }
}

impl fmt::Debug for Passphrase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Passphrase").finish_non_exhaustive()
    }
}

const LABEL: &str = "ENCRYPTED PRIVATE KEY";
const ITERATIONS: u32 = 600_000;
/// How much memory scrypt may fill, over all its passes. OpenSSL's default is 16 MiB.
const MAX_SCRYPT_BYTES: u128 = 1 << 30;
