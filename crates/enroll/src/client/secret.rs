//! What a host joins with, read from a file however that was saved.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use base64ct::{Base64, Base64UrlUnpadded, Encoding};
use weftls_pki::{file, online};
use zeroize::{Zeroize, Zeroizing};

use super::error::Error;
use crate::wire::{Fingerprint, Token};

/// A token of either kind.
#[derive(Clone)]
pub enum Secret {
    /// From `weftls ca token`.
    Ours(Token),
    /// A service account's JWT.
    Kubernetes(Zeroizing<String>),
}

impl Secret {
    pub(crate) fn from_file(path: &Path) -> Result<Self, Error> {
        // An error about the file would put the token in a log.
        if !path.exists() && Self::parse(path.as_os_str().as_encoded_bytes()).is_ok() {
            return Err(Error::local(
                "give the name of a file that holds the token, not the token",
            ));
        }
        let parsed = Self::parse(&file::read(path)?);
        parsed.map_err(|error| Error::local(format!("{}: {error}", path.display())))
    }

    /// Parses a file's contents. No error repeats them.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > MAX_FILE {
            return Err(Error::local("the file is far too large to be a token"));
        }
        let (mut saved, _, _) = encoding_rs::UTF_8.decode(bytes);
        // Editors and mail wrap long lines and add invisible marks. A token has none of those.
        let mut text = Zeroizing::new(String::with_capacity(saved.len()));
        text.extend(saved.chars().filter(char::is_ascii_graphic));
        if let Cow::Owned(copy) = &mut saved {
            copy.zeroize();
        }
        let text = text.trim_matches(['"', '\'']);
        let is_jwt = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        match text {
            "" => Err(Error::local("the file is empty")),
            _ if text.starts_with(Token::PREFIX) => Ok(Self::Ours(text.parse()?)),
            // Anything else might be another secret, named by mistake, and must not be sent.
            _ if text.starts_with("ey")
                && text.split('.').count() == 3
                && text.bytes().all(is_jwt) =>
            {
                Ok(Self::Kubernetes(text.to_owned().into()))
            }
            _ => Err(Error::local(
                "this is neither a token from `weftls ca token` nor a Kubernetes token",
            )),
        }
    }

    /// The token's text.
    pub fn expose(&self) -> &str {
        match self {
            Self::Ours(token) => token.expose(),
            Self::Kubernetes(text) => text,
        }
    }

    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        match self {
            Self::Ours(token) => Some(token.fingerprint()),
            Self::Kubernetes(_) => None,
        }
    }

    /// Tells it from another token, and is no secret. All tokens of one service account are alike.
    pub(super) fn id(&self) -> String {
        let subject = |jwt: &str| {
            let claims = Base64UrlUnpadded::decode_vec(jwt.split('.').nth(1)?).ok()?;
            let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
            Some(claims["sub"].to_string())
        };
        let hash = match self {
            Self::Ours(token) => token.hash(),
            Self::Kubernetes(jwt) => online::sha256(subject(jwt).unwrap_or_default().as_bytes()),
        };
        hex::encode(&hash[..8])
    }

    /// The value of an `Authorization` header.
    pub(super) fn authorization(&self) -> Zeroizing<String> {
        let login = Zeroizing::new(["weftls:", self.expose()].concat());
        let encoded = Zeroizing::new(Base64::encode_string(login.as_bytes()));
        Zeroizing::new(["Basic ", &encoded].concat())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}

const MAX_FILE: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reads_the_same_however_it_was_saved() {
        let ours = Token::generate("ab".repeat(32).parse().unwrap()).unwrap();
        for token in [ours.expose(), "eyJh.eyJp.c2ln-_"] {
            let (front, back) = token.split_at(9);
            let windows = format!("\u{feff}{token}\r\n");
            for saved in [
                windows
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes)
                    .collect::<Vec<_>>(),
                windows
                    .encode_utf16()
                    .flat_map(u16::to_be_bytes)
                    .collect::<Vec<_>>(),
                windows.into_bytes(),
                format!("\n \"{token}\"\u{a0}\n\x1a").into_bytes(),
                format!("{front}\r\n  {back}\u{200b}").into_bytes(),
            ] {
                assert_eq!(Secret::parse(&saved).unwrap().expose(), token);
            }
        }
    }

    #[test]
    fn another_secret_is_neither_taken_nor_shown() {
        for text in [
            "hunter2",
            "-----BEGIN PRIVATE KEY-----\nhunter2",
            "weftls1.hunter2",
            "hunter2.a.b",
            "eyhunter2",
            "eyhunter2.a.b/c",
            &format!("eyhunter2.a.{}", "b".repeat(MAX_FILE)),
        ] {
            let error = Secret::parse(text.as_bytes()).unwrap_err();
            assert!(!error.to_string().contains("hunter2"));
        }
    }
}
