//! The library, as an application uses it.

mod assumptions;
mod authentication;
mod chains;
mod clock;
mod close_timeout;
#[path = "../../../looma/tests/process/counting.rs"]
mod counting;
mod drift;
mod groups;
mod hybrid;
mod impostors;
mod linking;
mod listener;
mod negotiation;
mod policy;
mod reload;
mod resumption;
mod slow_keys;
mod support;
mod versions;
mod views;
