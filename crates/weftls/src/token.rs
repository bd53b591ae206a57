//! One-time tokens, by which a server recognises a client that it has met and nobody else can.
//!
//! A client gives each server name a key, inside its encrypted signature. Every later hello to
//! that name spends one number of that key's series. `docs/spec/tls.md` has the format.

use std::ops::RangeInclusive;

use hmac::{Hmac, KeyInit, Mac};
use rustls::SignatureScheme;
use sha2::Sha256;
use weftls_looma::InstanceId;

pub(crate) mod client;
pub(crate) mod server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token {
    /// What the server has filed the client under.
    tag: u64,
    /// Ties the tag to the hello's key share. Otherwise someone who withholds a hello could send
    /// its tag with a share of their own, and read whose receipts the answer holds.
    proof: [u8; 8],
}

impl Token {
    /// Reads the token in a list of schemes, if there is a whole one.
    pub(crate) fn find(schemes: &[SignatureScheme]) -> Option<Self> {
        let values = schemes.iter().map(|scheme| u16::from(*scheme));
        let mut values = values.filter(|value| DIGITS.contains(value));
        let bits = (0..DIGIT_COUNT).try_fold(0, |bits: u128, _| {
            Some(bits << 6 | u128::from(values.next()? - DIGITS.start()))
        })?;
        values.next().is_none().then(|| Self {
            tag: (bits >> 64) as u64,
            proof: (bits as u64).to_be_bytes(),
        })
    }

    /// The token as digits in base 64, highest first.
    pub(crate) fn schemes(self) -> impl Iterator<Item = SignatureScheme> {
        let bits = u128::from(self.tag) << 64 | u128::from(u64::from_be_bytes(self.proof));
        let digit = move |place| DIGITS.start() + (bits >> (6 * place) & 63) as u16;
        (0..DIGIT_COUNT).rev().map(digit).map(SignatureScheme::from)
    }
}

/// The tokens of one key.
#[derive(Clone)]
struct Series(Hmac<Sha256>);

impl Series {
    /// The client's id is part of the MAC's key, so that whoever is told the rest cannot have the
    /// same tags filed under an id of their own.
    fn new(key: &[u8; 16], client: &InstanceId) -> Self {
        let both = zeroize::Zeroizing::new([&key[..], client.as_bytes()].concat());
        Self(Hmac::new_from_slice(&both).expect("HMAC takes a key of any length"))
    }

    fn token(&self, number: u32, share: &[u8]) -> Token {
        Token {
            tag: self.tag(number),
            proof: first_eight(self.mac(PROOF, number).chain_update(share)),
        }
    }

    fn proves(&self, token: Token, number: u32, share: &[u8]) -> bool {
        let mac = self.mac(PROOF, number).chain_update(share);
        mac.verify_truncated_left(&token.proof).is_ok()
    }

    fn tag(&self, number: u32) -> u64 {
        u64::from_be_bytes(first_eight(self.mac(TAG, number)))
    }

    /// Tells this series from others. It is never sent.
    fn id(&self) -> u64 {
        u64::from_be_bytes(first_eight(self.mac(ID, 0)))
    }

    fn mac(&self, purpose: u8, number: u32) -> Hmac<Sha256> {
        let mac = self.0.clone().chain_update([purpose]);
        mac.chain_update(number.to_be_bytes())
    }
}

fn first_eight(mac: Hmac<Sha256>) -> [u8; 8] {
    let bytes = mac.finalize().into_bytes();
    std::array::from_fn(|index| bytes[index])
}

const TAG: u8 = 0;
const PROOF: u8 = 1;
const ID: u8 = 2;
const DIGITS: RangeInclusive<u16> = 0xFE40..=0xFE7F;
const DIGIT_COUNT: u32 = 22;

#[cfg(test)]
mod tests;
