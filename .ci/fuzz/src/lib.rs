//! Reads the fuzzer's bytes as a choice of valid input and a list of edits to it.
//!
//! Random bytes would stop at the first length or signature check. Edits get past it, and stay
//! meaningful although each run makes its valid inputs with new keys.

use tokio::runtime::{Builder, Runtime};
use weftls::pki::{Algorithm, Authority, Request};
use weftls::{Credentials, Endpoint};

pub mod der;

/// The fuzzer's bytes. Past their end, every read gives zero.
pub struct Script<'a>(pub &'a [u8]);

impl<'a> Script<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        let bytes = [self.byte(), if bound > 256 { self.byte() } else { 0 }];
        usize::from(u16::from_le_bytes(bytes)) % bound
    }

    pub fn choose<'b, T>(&mut self, items: &'b [T]) -> &'b T {
        &items[self.below(items.len())]
    }

    /// Applies the rest of the script to `valid`. The result may equal it.
    pub fn edit(mut self, valid: &[u8]) -> Vec<u8> {
        let mut bytes = valid.to_vec();
        while !self.0.is_empty() {
            let (operation, at) = (self.byte(), self.below(bytes.len() + 1));
            let len = usize::from(operation >> 3) + 1;
            let end = bytes.len().min(at + len);
            match operation & 7 {
                0 | 1 => (bytes[at..end].iter_mut().zip(self.take(len))).for_each(|(a, b)| *a = *b),
                2 => (bytes[at..end].iter_mut().zip(self.take(len))).for_each(|(a, b)| *a ^= *b),
                3 => drop(bytes.splice(at..at, self.take(len).iter().copied())),
                4 => drop(bytes.drain(at..end)),
                5 => drop(bytes.splice(at..at, vec![self.byte(); len * len * 4])),
                6 => {
                    let from = self.below(bytes.len() + 1);
                    let copy = bytes[from..bytes.len().min(from + len * len * 4)].to_vec();
                    bytes.splice(at..at, copy);
                }
                _ => drop(bytes.splice(at.., self.take(usize::MAX).iter().copied())),
            }
            bytes.truncate(MAX_LEN);
        }
        bytes
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(len.min(self.0.len()));
        taken
    }
}

/// Builders of endpoints with these names under one root. Ed25519 keeps their inputs short.
pub fn endpoints<const N: usize>(names: [&str; N]) -> [weftls::Builder; N] {
    let ca = Authority::generate("root", Algorithm::Ed25519).unwrap();
    names.map(|name| {
        let identity = ca.issue(&Request::new(name).algorithm(Algorithm::Ed25519));
        let credentials = Credentials::new(ca.trust()).identity(identity.unwrap());
        Endpoint::builder(credentials).require(weftls::Require::PqKex)
    })
}

/// A runtime on which timeouts pass as soon as nothing else can happen.
pub fn runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}

#[track_caller]
pub fn assert_printable(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(char::is_control), "{text:?}");
}

/// Above every limit on the size of a message.
const MAX_LEN: usize = 80 << 10;
