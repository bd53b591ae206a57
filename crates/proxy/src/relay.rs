//! Copying between two streams, so that each sees how the other really ended.
//!
//! Reads and writes drive the copying. They do not show bytes that move through the kernel's
//! buffers, or a reset behind a stalled reader. So the relay also looks at both legs about once a
//! second, for as long as the connection is not idle, and judges its timeouts only then.

use std::future::{Future, poll_fn};
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep};

use self::clock::{Clock, Phase};
use self::side::{Health, Side};
use crate::leg::Leg;

pub(crate) use self::tls::{Tls, for_whole_buffers};

mod clock;
mod side;
mod tls;

/// The settings that decide how a connection ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) close_timeout: Duration,
    pub(crate) allow_unclean_close: bool,
}

/// How a connection ended after all of its bytes had been passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ended {
    Clean,
    /// The TLS peer left without a `close_notify`.
    Unclean,
}

/// Why a connection ended early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Cut {
    #[error("on the encrypted side: {0}")]
    Encrypted(io::Error),
    #[error("on the plaintext side: {0}")]
    Plaintext(io::Error),
    #[error("half closed and silent for longer than --close-timeout")]
    Silent,
    #[error("open for longer than --max-conn-lifetime")]
    Lifetime,
}

/// Plaintext bytes forwarded so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) decrypted: Counter,
    pub(crate) encrypted: Counter,
}

/// Copies both ways until the connection is over. The caller then drops the legs.
///
/// To end a connection early, drop this future and the legs. That resets each direction that has
/// not ended.
pub(crate) async fn relay(
    encrypted: &mut impl Leg,
    plaintext: &mut impl Leg,
    rules: Rules,
    traffic: &Traffic,
) -> Result<Ended, Cut> {
    let mut relay = Relay {
        encrypted: Side::new(encrypted, &traffic.decrypted, rules.allow_unclean_close),
        plaintext: Side::new(plaintext, &traffic.encrypted, false),
        rules,
        clock: Clock::new(rules.close_timeout),
        wound_down: None,
        peer_timed_out: None,
    };
    let mut next_look = pin!(sleep(relay.clock.period()));
    let mut watching = true;

    let in_time = poll_fn(|cx| {
        // The timer comes first, because copying may use up the task's budget with tokio.
        let mut due = watching && next_look.as_mut().poll(cx).is_ready();
        loop {
            let changed = relay.copy(cx);
            if relay.encrypted.is_done() && relay.plaintext.is_done() {
                return Poll::Ready(true);
            }
            if relay.wound_down.is_none() && relay.has_nothing_to_copy() {
                relay.wound_down = Some(Instant::now());
                due = true;
            }
            if due {
                watching = match relay.look() {
                    Finding::Delivered => return Poll::Ready(true),
                    Finding::TimedOut => return Poll::Ready(false),
                    Finding::Busy => true,
                    Finding::Idle => false,
                };
            } else if changed && !watching {
                watching = true;
            } else {
                return Poll::Pending;
            }
            // Looking at the legs may have changed what there is to copy, so loop again.
            next_look.as_mut().reset(Instant::now() + relay.pause());
            due = watching && next_look.as_mut().poll(cx).is_ready();
        }
    })
    .await;

    match (relay.encrypted.error, relay.plaintext.error) {
        (Some(error), _) => Err(Cut::Encrypted(error)),
        (_, Some(error)) => Err(Cut::Plaintext(error)),
        _ if !in_time => Err(Cut::Silent),
        _ if relay.encrypted.unclean => Ok(Ended::Unclean),
        _ => Ok(Ended::Clean),
    }
}

struct Relay<'a, E, P> {
    encrypted: Side<'a, E>,
    plaintext: Side<'a, P>,
    rules: Rules,
    clock: Clock,
    /// Since when only the kernel's buffers have been left to empty.
    wound_down: Option<Instant>,
    /// Once the encrypted side has gone: whether that may have been the far proxy's timeout.
    peer_timed_out: Option<bool>,
}

impl<E: Leg, P: Leg> Relay<'_, E, P> {
    /// Copies until both directions have to wait, and says whether anything happened.
    fn copy(&mut self, cx: &mut Context<'_>) -> bool {
        let (encrypted, plaintext) = (&mut self.encrypted, &mut self.plaintext);
        let mut changed = false;
        encrypted.leg.upkeep(cx);
        // One step each in turn: a busy direction would otherwise spend the task's whole budget.
        while encrypted.step(plaintext, cx).is_ready() | plaintext.step(encrypted, cx).is_ready() {
            changed = true;
        }
        changed
    }

    fn has_nothing_to_copy(&self) -> bool {
        !self.encrypted.is_forwarding() && !self.plaintext.is_forwarding()
    }

    fn look(&mut self) -> Finding {
        let ending = self.phase() != Phase::Open;
        let inward = self.plaintext.look(&mut self.encrypted, ending);
        let outward = self.encrypted.look(&mut self.plaintext, ending);
        if self.has_nothing_to_copy() && !inward.unsent && !outward.unsent {
            return Finding::Delivered;
        }
        self.encrypted.leg.report(inward.moved, inward.waiting);
        if self.encrypted.health != Health::Present {
            let is_late = |since: Instant| since.elapsed() >= self.rules.close_timeout;
            (self.peer_timed_out).get_or_insert(outward.timed_since.is_some_and(is_late));
        }

        let (moved, waiting) = (
            inward.moved || outward.moved,
            inward.waiting || outward.waiting,
        );
        let phase = self.phase();
        if self.clock.has_run_out(phase, moved, waiting) {
            return Finding::TimedOut;
        }
        match phase == Phase::Open && !moved && !waiting {
            true => Finding::Idle,
            false => Finding::Busy,
        }
    }

    fn phase(&self) -> Phase {
        match self.encrypted.health.max(self.plaintext.health) {
            // The far proxy cannot see its last bytes wait here, and our reader must not pay for that.
            _ if self.peer_timed_out == Some(true) && self.plaintext.health == Health::Present => {
                Phase::HalfClosed
            }
            Health::Failed => Phase::Cut,
            Health::Left => Phase::Deserted,
            Health::Present if self.encrypted.is_done() || self.plaintext.is_done() => {
                Phase::HalfClosed
            }
            Health::Present => Phase::Open,
        }
    }

    /// The time until the next look. A reset follows the last byte closely.
    fn pause(&self) -> Duration {
        let period = self.clock.period();
        let brief = |since: Instant| since.elapsed() / 8 + Duration::from_millis(1);
        self.wound_down.map_or(period, brief).min(period)
    }
}

enum Finding {
    /// Nothing is under way, so no look is needed before the next read or write.
    Idle,
    Busy,
    /// One side has gone, and the other has all that it sent.
    Delivered,
    TimedOut,
}

#[cfg(test)]
mod model;
