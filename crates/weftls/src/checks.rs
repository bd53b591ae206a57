//! What a peer has to meet, whichever callback of rustls asks.

pub(crate) use self::rules::{check_name, check_vouches_for_hosts};
pub(crate) use self::verdict::Verdict;

mod rules;
mod signature;
mod verdict;
