//! What the service and its clients agree on: EST (RFC 7030, RFC 8951), and the text of a token.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use base64ct::{Base64, Encoding};
use weftls_pki::online::{self, Bundle};
use weftls_pki::{Certificate, Error, ErrorKind};
use zeroize::Zeroizing;

/// The roots to trust, the intermediates in use, and the links between roots.
pub const CACERTS: &str = "/.well-known/est/cacerts";
/// The revocation lists (RFC 8295). A host may wait here for newer ones, or post a lost one.
pub const CRLS: &str = "/.well-known/est/crls";
/// Every root and issuing CA that there has been, with the links between them.
pub const HISTORY: &str = "/weftls/v1/history";
/// Takes a token and a request.
pub const ENROLL: &str = "/.well-known/est/simpleenroll";
/// Takes a request under the current certificate.
pub const REENROLL: &str = "/.well-known/est/simplereenroll";
/// The media type of a request.
pub(crate) const PKCS10: &str = "application/pkcs10";
/// The media type of revocation lists.
pub const CRLS_ONLY: &str = "application/pkcs7-mime; smime-type=crls-only";
/// The header in which a host says how long it will wait for a change (RFC 7240).
pub const PREFER: &str = "prefer";
/// The header by which a replica says that others may have newer roots and lists.
pub const STALE: &str = "weftls-stale";
/// The most that a body may hold. Lists that fit in this fit in a file that can be read back.
pub const MAX_LISTS_BYTES: usize = 15 << 20;

/// The body of an EST message: base64, in the lines of 64 that OpenSSL expects.
pub fn encode(der: &[u8]) -> String {
    let mut text = String::with_capacity(der.len().div_ceil(48) * 65);
    for line in der.chunks(48) {
        BASE64_STANDARD.encode_string(line, &mut text);
        text.push('\n');
    }
    text
}

/// The DER in the body of an EST message. White space may stand anywhere.
pub fn decode(body: &[u8]) -> Result<Vec<u8>, Error> {
    // No body is secret, so this need not be the slower decoder that tokens get.
    let mut text = Vec::with_capacity(body.len());
    (body.split(u8::is_ascii_whitespace)).for_each(|word| text.extend_from_slice(word));
    (BASE64_STANDARD.decode(text)).map_err(|_| invalid("the body is not base64"))
}

/// The DER in the body of a request, which may also be PEM, as `openssl req` writes by default.
pub fn decode_request(body: &[u8]) -> Result<Vec<u8>, Error> {
    let (text, ..) = encoding_rs::UTF_8.decode(body);
    let mut parts = text.split("-----");
    // Before the first dashes, the label, the contents.
    let base64 = parts.clone().nth(2).or(parts.next());
    decode(base64.unwrap_or_default().as_bytes())
}

/// The secret in an `Authorization` header: a Basic password, or a Bearer token.
pub fn password(header: &[u8]) -> Option<Zeroizing<String>> {
    let (scheme, rest) = str::from_utf8(header).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Zeroizing::new(rest.trim().to_owned()));
    }
    let pair = scheme
        .eq_ignore_ascii_case("basic")
        .then_some(rest.trim())?;
    let pair = Zeroizing::new(Base64::decode_vec(pair).ok()?);
    let (_user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
    Some(Zeroizing::new(password.trim().to_owned()))
}

/// The certificates or lists in the body of a reply.
pub fn decode_bundle(body: &[u8]) -> Result<Bundle, Error> {
    Bundle::from_der(&decode(body)?)
}

/// How a newcomer knows the CA: `ROOT` or `ROOT.ISSUER`, each a SHA-256 in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fingerprint {
    /// Of the root's certificate.
    pub root: [u8; 32],
    /// Of the issuing CA's SubjectPublicKeyInfo. Without it, any CA under the root will do.
    pub issuer: Option<[u8; 32]>,
}

impl Fingerprint {
    /// That of the CA `issuer` under `root`.
    pub fn of(root: &Certificate, issuer: &Certificate) -> Self {
        Self {
            root: online::fingerprint(root),
            issuer: Some(online::key_hash(issuer)),
        }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.root))?;
        (self.issuer.iter()).try_for_each(|issuer| write!(f, ".{}", hex::encode(issuer)))
    }
}

/// Also takes `sha256:` in front, and the colons and capitals that OpenSSL prints.
impl FromStr for Fingerprint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim().to_ascii_lowercase();
        let text = text.trim_start_matches("sha256:").replace(':', "");
        let hash = |text: &str| {
            hex::FromHex::from_hex(text).map_err(|_| {
                invalid("a fingerprint is 64 hex digits, or two such with a dot between")
            })
        };
        let mut parts = text.splitn(2, '.');
        Ok(Self {
            root: hash(parts.next().unwrap_or_default())?,
            issuer: parts.next().map(hash).transpose()?,
        })
    }
}

/// The right to join a fleet: `weftls1.ROOT.ISSUER.SECRET`.
#[derive(Clone)]
pub struct Token {
    text: Zeroizing<String>,
    fingerprint: Fingerprint,
}

impl Token {
    /// How every token starts, whatever its version.
    pub const PREFIX: &str = "weftls";

    /// Makes a token with a new secret of 144 bits.
    ///
    /// A longer one would not fit the 174 bytes that strongSwan has for a user and a password.
    pub fn generate(fingerprint: Fingerprint) -> Result<Self, Error> {
        let mut secret = Zeroizing::new([0; SECRET_LEN / 4 * 3]);
        weftls_os::fill_random(&mut *secret)
            .map_err(|_| invalid("the system has no randomness"))?;
        // Unlike `hex`, this encoder looks nothing up by the secret.
        let secret = Zeroizing::new(base64ct::Base64UrlUnpadded::encode_string(&*secret));
        let text = Zeroizing::new([VERSION, &fingerprint.to_string(), ".", &secret].concat());
        Ok(Self { text, fingerprint })
    }

    /// The CA that it is for.
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// The whole token, which is secret.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// All that the CA keeps of it.
    pub fn hash(&self) -> [u8; 32] {
        online::sha256(self.text.as_bytes())
    }
}

/// No error repeats the text.
impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let Some(rest) = text.strip_prefix(VERSION) else {
            return Err(invalid("the token does not start with \"weftls1.\""));
        };
        let fingerprint = (rest.split_at_checked(rest.len().saturating_sub(SECRET_LEN)))
            .and_then(|(front, _)| front.strip_suffix('.')?.parse().ok())
            .ok_or_else(|| invalid("the token is cut short or damaged"))?;
        let text = Zeroizing::new(text.to_owned());
        Ok(Self { text, fingerprint })
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

fn invalid(cause: &str) -> Error {
    Error::new(ErrorKind::Invalid, cause)
}

const VERSION: &str = "weftls1.";
const SECRET_LEN: usize = 24;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reads_back_only_whole() {
        let (root, issuer) = ([0xab; 32], Some([2; 32]));
        let token = Token::generate(Fingerprint { root, issuer }).unwrap();
        let text = token.expose();
        let read: Token = format!(" {text}\r\n").parse().unwrap();
        assert_eq!(read.hash(), token.hash());
        assert_eq!(read.fingerprint(), Fingerprint { root, issuer });
        for end in [0, 8, 72, 137, text.len() - 1] {
            assert!(text[..end].parse::<Token>().is_err(), "{end}");
        }
    }

    #[test]
    fn a_fingerprint_may_be_written_as_openssl_prints_it() {
        let (root, issuer) = ([0xab; 32], None);
        let read: Fingerprint = ["AB"; 32].join(":").parse().unwrap();
        assert_eq!(read, Fingerprint { root, issuer });
        assert!("abab".parse::<Fingerprint>().is_err());
    }
}
