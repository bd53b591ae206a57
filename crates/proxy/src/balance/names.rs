//! A target as it was configured, and the addresses that DNS gives for it.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use weftls_os::sync::lock;

use super::HEAD_START;
use super::member::{Member, Report, Target};
use crate::address::Address;

pub(super) struct Name<T> {
    target: T,
    state: Mutex<State<T>>,
}

struct State<T> {
    members: Vec<Arc<Member<T>>>,
    /// When the last lookup ended.
    looked_up: Option<Instant>,
    /// When the lookup that is running began.
    asking_since: Option<Instant>,
    /// How the lookups have failed, if the last one did.
    failure: Option<Failure>,
}

struct Failure {
    cause: String,
    /// When the last addresses are dropped, unless a lookup succeeds first.
    deadline: Instant,
}

impl<T: Target> Name<T> {
    pub(super) fn new(target: T) -> Arc<Self> {
        let members = match target.address() {
            Address::Name(..) => Vec::new(),
            address => vec![Member::new(target.at(address.clone()))],
        };
        let state = Mutex::new(State {
            members,
            looked_up: None,
            asking_since: None,
            failure: None,
        });
        Arc::new(Self { target, state })
    }

    pub(super) fn members(&self) -> Vec<Arc<Member<T>>> {
        lock(&self.state).members.clone()
    }

    pub(super) fn is_being_looked_up(&self) -> bool {
        lock(&self.state).asking_since.is_some()
    }

    /// One for each address, or else one for the name.
    pub(super) fn reports(&self) -> Vec<Report> {
        let (state, name) = (lock(&self.state), self.target.address());
        if state.members.is_empty() {
            let cause = state.failure.as_ref().map(|failure| failure.cause.clone());
            return vec![Report::unresolved(name, cause)];
        }
        let members = state.members.iter();
        members.map(|member| member.report(name)).collect()
    }

    /// Starts a lookup if this is a name and its last one is old, and tells `ended` of its end.
    ///
    /// Returns the time until which the caller should wait for a lookup before it uses the
    /// addresses that it has. After a long pause those may belong to someone else.
    pub(super) fn refresh(
        self: &Arc<Self>,
        ended: &Arc<Notify>,
        longest_wait: Duration,
    ) -> Option<Instant> {
        let Address::Name(..) = self.target.address() else {
            return None;
        };
        let (mut state, now) = (lock(&self.state), Instant::now());
        let age = state.looked_up.map(|time| now - time);
        let is_due = state.asking_since.is_none() && age.is_none_or(|age| age >= FRESH_FOR);
        if is_due {
            state.asking_since = Some(now);
            let (name, ended) = (self.clone(), ended.clone());
            tokio::spawn(async move {
                name.follow(name.look_up().await);
                ended.notify_waiters();
            });
        }
        let wait = match age {
            Some(age) if age >= STALE_AFTER && state.failure.is_none() => longest_wait,
            Some(_) if !is_due => return None,
            _ => HEAD_START.min(longest_wait),
        };
        Some(state.asking_since? + wait)
    }

    async fn look_up(&self) -> io::Result<Vec<SocketAddr>> {
        let mut found = self.target.resolve().await?;
        if self.target.address().is_local() {
            // The plaintext guard took the name's word, and a resolver may say otherwise.
            found.retain(|address| Address::Ip(*address).is_local());
        }
        found.truncate(MAX_ADDRESSES);
        match found.is_empty() {
            true => Err(io::Error::new(
                ErrorKind::NotFound,
                "the name has no loopback address",
            )),
            false => Ok(found),
        }
    }

    /// Takes on the addresses from a lookup, and keeps what is known of those that stay.
    fn follow(&self, outcome: io::Result<Vec<SocketAddr>>) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        (state.looked_up, state.asking_since) = (Some(now), None);
        let earlier = state.failure.take();
        let found = match outcome {
            Ok(found) => found,
            Err(error) => {
                let limit = match error.kind() {
                    ErrorKind::NotFound => now + KEPT_WHEN_DENIED,
                    _ => now + KEPT_IN_OUTAGE,
                };
                let deadline = earlier.map_or(limit, |failure| failure.deadline.min(limit));
                let cause = error.to_string();
                state.failure = Some(Failure { cause, deadline });
                if now < deadline {
                    return;
                }
                Vec::new()
            }
        };
        let mut old = mem::take(&mut state.members);
        for address in found.into_iter().map(Address::Ip) {
            let known = (old.iter()).position(|member| *member.target.address() == address);
            state.members.push(match known {
                Some(place) => old.swap_remove(place),
                None => Member::new(self.target.at(address)),
            });
        }
        old.iter().for_each(|gone| gone.retire());
    }
}

/// Open connections keep their member alive, and it must not be checked for their sake.
impl<T> Drop for State<T> {
    fn drop(&mut self) {
        self.members.iter().for_each(|member| member.retire());
    }
}

/// The system's resolver does not tell how long an answer is good for.
const FRESH_FOR: Duration = Duration::from_secs(1);
const STALE_AFTER: Duration = Duration::from_secs(10);
/// How long the last addresses are used after DNS first says that the name has none.
const KEPT_WHEN_DENIED: Duration = Duration::from_secs(30);
/// The same while DNS does not answer. RFC 8767 suggests one to three days.
const KEPT_IN_OUTAGE: Duration = Duration::from_secs(24 * 3600);
const MAX_ADDRESSES: usize = 256;
