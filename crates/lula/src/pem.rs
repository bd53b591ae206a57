//! Key files: Base64 of a version, a set, the key and a checksum, between two marker lines.

use base64ct::{Base64, Encoding};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::{Error, Set};

const VERSION: u8 = 1;
const CHECKSUM_LEN: usize = 4;

pub(crate) const PRIVATE: Format = Format {
    label: "WEFTLS LULA PRIVATE KEY",
    absent: "not a LULA private key file (BEGIN WEFTLS LULA PRIVATE KEY)",
    mistaken: "this is a private key, where a public key is expected",
};

pub(crate) const PUBLIC: Format = Format {
    label: "WEFTLS LULA PUBLIC KEY",
    absent: "not a LULA public key file (BEGIN WEFTLS LULA PUBLIC KEY)",
    mistaken: "this is a public key, where a private key is expected",
};

pub(crate) struct Format {
    label: &'static str,
    /// The error for text without this label.
    absent: &'static str,
    /// The error for text with this label in place of the other.
    mistaken: &'static str,
}

impl Format {
    pub(crate) fn encode(&self, set: Set, key: &[u8]) -> Zeroizing<String> {
        let mut body = Zeroizing::new([&[VERSION, set.params().id], key, &[0; 4]].concat());
        let (checked, sum) = body.split_last_chunk_mut().expect("it was just added");
        *sum = checksum(checked);
        // Room for all of it, because growing would leave copies of the key.
        let mut text = Zeroizing::new(String::with_capacity(256));
        text.push_str(&format!("-----BEGIN {}-----\n", self.label));
        for line in body.chunks(48) {
            text.push_str(&Zeroizing::new(Base64::encode_string(line)));
            text.push('\n');
        }
        text.push_str(&format!("-----END {}-----\n", self.label));
        wipe_stack();
        text
    }

    pub(crate) fn decode(&self, text: &[u8]) -> Result<(Set, Zeroizing<Vec<u8>>), Error> {
        let decoded = self.parse(text).map_err(Error::KeyFile);
        wipe_stack();
        decoded
    }

    #[inline(never)]
    fn parse(&self, text: &[u8]) -> Result<(Set, Zeroizing<Vec<u8>>), &'static str> {
        let text = Zeroizing::new(encoding_rs::UTF_8.decode(text).0.into_owned());
        // Spaces and line ends may be anywhere. All Base64 characters take the same branches here.
        let mut visible = Zeroizing::new(String::with_capacity(text.len()));
        visible.extend(text.chars().filter(char::is_ascii_graphic));

        let Some((_, rest)) = visible.split_once(&self.marker("BEGIN")) else {
            let mut formats = [PRIVATE, PUBLIC].into_iter();
            let other = formats.find(|other| visible.contains(&other.marker("BEGIN")));
            return Err(other.map_or(self.absent, |other| other.mistaken));
        };
        let (base64, rest) = rest
            .split_once(&self.marker("END"))
            .ok_or("the key file is cut short")?;
        if rest.contains(&self.marker("BEGIN")) {
            return Err("the file holds more than one key");
        }
        let mut buffer = Zeroizing::new(vec![0; base64.len()]);
        let body = Base64::decode(base64, &mut buffer)
            .map_err(|_| "the key file is damaged: it is not valid Base64")?;

        let damaged = "the key file is damaged: its checksum is wrong";
        let (checked, sum) = body.split_last_chunk().ok_or(damaged)?;
        match checked {
            _ if checksum(checked) != *sum => Err(damaged),
            [VERSION, id, key @ ..] => {
                let set = Set::ALL.iter().find(|set| set.params().id == *id);
                let set = set.ok_or("the key is of a parameter set that this version lacks")?;
                Ok((*set, Zeroizing::new(key.to_vec())))
            }
            _ => Err("the key file has a format that this version cannot read"),
        }
    }

    fn marker(&self, word: &str) -> String {
        format!("-----{word}{}-----", self.label.replace(' ', ""))
    }
}

/// Catches a key mistyped from paper, which would otherwise only fail to sign.
#[inline(never)]
fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_LEN] {
    let digest = Sha256::digest(bytes);
    std::array::from_fn(|at| digest[at])
}

fn wipe_stack() {
    zeroize::zeroize_stack::<4096>();
}
