//! A target as it was configured, and the addresses that DNS gives for it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::member::{Member, Target};
use crate::address::Address;

pub(super) struct Name<T> {
    target: T,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// Never empty. With no addresses it is the name itself, whose failure to dial says why.
    members: Vec<Arc<Member<T>>>,
    /// When to ask DNS again. None while it is being asked.
    due: Option<Instant>,
    answered: Instant,
}

impl<T: Target> Name<T> {
    pub(super) fn new(target: T) -> Arc<Self> {
        let state = Mutex::new(State {
            members: vec![Member::new(target.at(target.address().clone()))],
            due: Some(Instant::now()),
            answered: Instant::now(),
        });
        Arc::new(Self { target, state })
    }

    pub(super) fn address(&self) -> &Address {
        self.target.address()
    }

    pub(super) fn members(&self) -> Vec<Arc<Member<T>>> {
        self.state().members.clone()
    }

    /// Starts a lookup, if this is a name and its last answer is old.
    pub(super) fn refresh(self: &Arc<Self>) -> Option<JoinHandle<()>> {
        let Address::Name(..) = self.address() else {
            return None;
        };
        self.state().due.take_if(|due| *due <= Instant::now())?;
        let name = self.clone();
        Some(tokio::spawn(async move {
            let mut found = name.address().resolve().await.unwrap_or_default();
            if name.address().is_local() {
                // The plaintext guard took the name's word, and a resolver may say otherwise.
                found.retain(|address| Address::Ip(*address).is_local());
            }
            name.follow(found);
        }))
    }

    /// Takes on the addresses from a lookup, and keeps what is known of those that stay.
    pub(super) fn follow(&self, mut found: Vec<SocketAddr>) {
        let (mut state, now) = (self.state(), Instant::now());
        state.due = Some(now + FRESH_FOR);
        found.truncate(MAX_ADDRESSES);
        let mut addresses = Vec::from_iter(found.into_iter().map(Address::Ip));
        if !addresses.is_empty() {
            state.answered = now;
        } else if now < state.answered + KEPT_FOR {
            return;
        } else {
            addresses.push(self.address().clone());
        }
        let mut old = std::mem::take(&mut state.members);
        for address in addresses {
            let known = old.iter().position(|it| *it.target.address() == address);
            state.members.push(match known {
                Some(place) => old.swap_remove(place),
                None => Member::new(self.target.at(address)),
            });
        }
        old.iter().for_each(|gone| gone.retire());
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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
/// How long the last addresses are used while lookups fail.
const KEPT_FOR: Duration = Duration::from_secs(30);
const MAX_ADDRESSES: usize = 256;
