//! The TLS 1.3 key exchange groups of weftls, with key pairs made ahead of time.
//!
//! It knows each group's name, code point and wire format, and nothing of any TLS library.
//!
//! This crate is internal, and may change in any release. Applications want `weftls::Group`.
//!
//! ```
//! use weftls_kex::Group;
//!
//! let offer = Group::X25519MLKEM768.offer()?;
//! let (answer, servers_secret) = Group::X25519MLKEM768.answer(offer.share())?;
//! let clients_secret = offer.finish(&answer)?;
//! assert_eq!(clients_secret, servers_secret);
//! # Ok::<(), weftls_kex::Error>(())
//! ```
//!
//! A process starts by making each key pair when it is needed. Once it has needed eight of one kind
//! within 30 seconds, a background thread makes them ahead of time. Neither the child of a `fork`
//! nor a restored copy uses those from before, and none are made where a copy would go unnoticed.

#![deny(unsafe_code)]

mod algorithm;
mod backend;
mod error;
mod exchange;
mod group;
mod part;
mod pool;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x25519;

pub use backend::x25519_backend;
pub use error::Error;
pub use exchange::{Offer, Secret};
pub use group::Group;
pub use pool::discard_prepared;
