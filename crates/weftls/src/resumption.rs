//! Session stores that decide again, before each resumption, whether the peer is still welcome.
//!
//! A session that no longer passes is not offered or not accepted, so the handshake goes on as a
//! full one and the verifier has the last word.

pub(crate) use self::client::ClientSessions;
pub(crate) use self::server::ServerSessions;

mod client;
mod encoding;
mod judge;
mod server;
mod table;
