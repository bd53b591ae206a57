//! As much of signed JWTs (RFC 7515 and 7519) and their keys (RFC 7517) as a cluster uses.
//!
//! The `jsonwebtoken` crate lacks ES512, with which a cluster may sign.

use aws_lc_rs::signature::{
    self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use base64ct::{Base64UrlUnpadded, Encoding};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use zeroize::Zeroizing;

use super::Failure;

/// A token whose signature is yet to be checked.
pub(super) struct Jwt<'a> {
    header: Header,
    signed: &'a str,
    claims: &'a str,
    signature: Zeroizing<Vec<u8>>,
}

impl<'a> Jwt<'a> {
    pub(super) fn parse(token: &'a str) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let (header, signature): (Header, _) = (json(header)?, Zeroizing::new(decode(signature)?));
        (header.crit.is_none() && !signature.is_empty()).then_some(Self {
            header,
            signed,
            claims,
            signature,
        })
    }

    pub(super) fn key_id(&self) -> Option<&str> {
        self.header.kid.as_deref()
    }

    pub(super) fn claims<T: DeserializeOwned>(&self) -> Option<T> {
        json(self.claims)
    }

    /// The key decides the kind of signature. The header only chooses among those of that kind.
    pub(super) fn is_signed_by(&self, key: &Key) -> bool {
        let (message, wanted) = (self.signed.as_bytes(), self.header.alg.as_str());
        match &key.public {
            Public::Rsa(key) => (RSA.iter().find(|(name, _)| *name == wanted))
                .is_some_and(|(_, padding)| key.verify(padding, message, &self.signature).is_ok()),
            Public::Curve(name, key) => {
                *name == wanted && key.verify(message, &self.signature).is_ok()
            }
        }
    }
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    /// Extensions that a reader must understand. We know none.
    crit: Option<IgnoredAny>,
}

/// A public signing key.
pub(super) struct Key {
    pub(super) id: Option<String>,
    public: Public,
}

impl Key {
    /// Reads a JWKS, and skips other kinds of key as RFC 7517 asks.
    pub(super) fn all_in(bytes: &[u8]) -> Result<Vec<Self>, Failure> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }

        let set: Set = serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0)?;
        let keys: Vec<_> = set.keys.iter().filter_map(Self::parse).collect();
        match keys.len() {
            0 => Err("it holds no public signing key".into()),
            1..=MAX_KEYS => Ok(keys),
            _ => Err(format!("it holds more than {MAX_KEYS} keys").into()),
        }
    }

    fn parse(fields: &Value) -> Option<Self> {
        let text = |name: &str| fields[name].as_str();
        let bytes = |name| decode(text(name)?);
        let point = || Some([vec![4], bytes("x")?, bytes("y")?].concat());
        let curve = |name, algorithm: &'static dyn VerificationAlgorithm, key| {
            Public::Curve(name, UnparsedPublicKey::new(algorithm, key))
        };
        let public = match (text("kty")?, text("crv").unwrap_or_default()) {
            ("RSA", _) => Public::Rsa(RsaPublicKeyComponents {
                n: bytes("n")?,
                e: bytes("e")?,
            }),
            ("EC", "P-256") => curve("ES256", &signature::ECDSA_P256_SHA256_FIXED, point()?),
            ("EC", "P-384") => curve("ES384", &signature::ECDSA_P384_SHA384_FIXED, point()?),
            ("EC", "P-521") => curve("ES512", &signature::ECDSA_P521_SHA512_FIXED, point()?),
            ("OKP", "Ed25519") => curve("EdDSA", &signature::ED25519, bytes("x")?),
            _ => return None,
        };
        let id = text("kid").map(str::to_owned);
        matches!(text("use"), None | Some("sig")).then_some(Self { id, public })
    }
}

enum Public {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    /// With the one `alg` that goes with its curve.
    Curve(&'static str, UnparsedPublicKey<Vec<u8>>),
}

fn json<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&decode(part)?).ok()
}

fn decode(part: &str) -> Option<Vec<u8>> {
    Base64UrlUnpadded::decode_vec(part).ok()
}

static RSA: [(&str, &RsaParameters); 6] = [
    ("RS256", &signature::RSA_PKCS1_2048_8192_SHA256),
    ("RS384", &signature::RSA_PKCS1_2048_8192_SHA384),
    ("RS512", &signature::RSA_PKCS1_2048_8192_SHA512),
    ("PS256", &signature::RSA_PSS_2048_8192_SHA256),
    ("PS384", &signature::RSA_PSS_2048_8192_SHA384),
    ("PS512", &signature::RSA_PSS_2048_8192_SHA512),
];
const MAX_KEYS: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_with_a_critical_extension_is_not_read() {
        let is_read = |header: &str| {
            let header = Base64UrlUnpadded::encode_string(header.as_bytes());
            Jwt::parse(&format!("{header}.e30.AAAA")).is_some()
        };
        assert!(is_read(r#"{"alg": "ES256"}"#));
        assert!(!is_read(r#"{"alg": "ES256", "crit": ["b64"]}"#));
    }
}
