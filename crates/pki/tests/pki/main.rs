//! The crate as its callers see it. The `weftls` binary's tests compare it with OpenSSL.

mod algorithms;
mod assumptions;
mod bundles;
mod chains;
mod constraints;
mod files;
mod fixtures;
mod foreign;
mod handmade;
mod identities;
mod limits;
mod online;
mod own_chain;
mod parsers;
mod revocation;
mod spiffe;
mod support;

use self::support::*;
