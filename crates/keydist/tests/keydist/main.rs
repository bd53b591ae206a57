//! The service, its stores and its client, over real sockets.

#![cfg(feature = "redis")]

mod assumptions;
mod client;
mod hostile;
mod outages;
mod requests;
mod stores;
mod support;
