//! An OpenSSL provider that gives unmodified programs Looma, HQC and prepared key shares.
//!
//! It has no Rust API. `docs/guides/provider.md` says how to use it and how it works. There are three layers:
//!
//! - `entry` holds the functions that OpenSSL calls. They convert arguments and decide nothing.
//! - The modules beside this file make every decision, in safe Rust. Start with `handshake`.
//! - `sys` wraps the functions of OpenSSL that we call. It finds them in the host program at run
//!   time, so that one build serves every version.
//!
//! The comments use these words:
//!
//! - The *host* is the program that has loaded the provider.
//! - *Stock* means OpenSSL's own implementation, in its default provider.
//! - The *signal* is the signature scheme that a peer lists to say that it verifies Looma.
//! - The *veto* is a set of signature schemes that cancels the signal.
//! - A *permit* allows one Looma signature.
//! - A *twin* is a copy of the host's private key that belongs to one connection, and may hold a permit.
//! - A *slot* is an index into the `ex_data` of an OpenSSL object.

#![cfg(target_os = "linux")]
#![deny(unsafe_code)]

#[cfg(panic = "abort")]
compile_error!("a panic must fail one operation, and not end the host program");

#[allow(unsafe_code)]
mod entry;
mod handshake;
mod key;
mod lasting;
mod level;
mod memory;
mod operation;
mod provider;
mod settings;
mod share;
mod signing;
#[allow(unsafe_code)]
mod sys;
mod verifying;
