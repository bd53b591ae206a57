//! The CA's rules, with a store in memory. The `weftls` binary's tests run the service.

mod crashes;
mod directory;
mod enrolment;
mod fixtures;
mod formats;
mod grace;
mod ledger;
#[cfg(feature = "server")]
mod model;
mod moving;
mod pruning;
mod records;
mod recovery;
mod requests;
mod rotation;
mod site;
mod snapshots;
mod time;

#[path = "../../../pki/tests/pki/handmade.rs"]
#[allow(dead_code, reason = "only a part is used here")]
mod handmade;
#[path = "../../../pki/tests/pki/support.rs"]
#[allow(dead_code, reason = "only a part is used here")]
mod support;

use self::support::*;
