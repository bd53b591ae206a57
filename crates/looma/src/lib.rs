//! One-time signatures prepared in the background and endorsed by a long-term key.

#![forbid(unsafe_code)]
#![allow(dead_code)]

mod clock;
mod endorsement;
mod error;
mod id;
mod instance;
mod outcome;
mod owner;
mod params;
mod reader;
mod signer;

pub use clock::Clock;
pub use endorsement::Endorsement;
pub use error::Error;
pub use id::{BatchId, InstanceId, OwnerId};
pub use instance::{Instance, Mode};
pub use outcome::{Proof, Stats, Tier, Verified};
pub use owner::{OwnerKey, Peer};
pub use params::ParameterSet;
pub use signer::{Signer, SignerOptions};
