//! The library, as an application uses it.

mod assumptions;
mod authentication;
mod groups;
mod hybrid;
mod impostors;
mod listener;
mod policy;
mod reload;
mod resumption;
mod slow_keys;
mod support;
mod views;
