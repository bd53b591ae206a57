//! When a caller's connection ends.

use std::pin::Pin;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::conversation::Conversation;
use super::{GRACE, Revision, Router};
use crate::shared::Shared;

/// Decides when a connection ends, so that no request is lost to that.
pub(super) struct Steward<'a> {
    pub(super) conversation: &'a Conversation,
    pub(super) shared: &'a Shared,
    /// From then on, it does not stay for an idle caller.
    pub(super) leave_at: Option<Instant>,
}

impl Steward<'_> {
    /// HTTP/2 can say at any time that it is closing. HTTP/1.1 can only in a response, and a close
    /// without one might cross a request, so it comes only after a pause.
    pub(super) async fn await_time_to_close(&mut self, mut latest: watch::Receiver<impl Revision>) {
        let (conversation, shared) = (self.conversation, self.shared);
        loop {
            let now = Instant::now();
            let quiet_since = conversation.quiet_since().unwrap_or(now);
            let mut due = quiet_since + shared.limits.idle_timeout;
            let leaving_since = self.leave_at.filter(|time| *time <= now);
            if let Some(leaving_since) = leaving_since {
                conversation.close();
                due = due.min(quiet_since.max(leaving_since) + GRACE);
            }
            if due <= now || conversation.is_closing() && conversation.is_http2() {
                return;
            }
            let next_look = match conversation.is_closing() {
                true => due.min(now + GRACE),
                false => self.leave_at.map_or(due, |time| due.min(time)),
            };
            let must_leave = tokio::select! {
                () = sleep_until(next_look) => continue,
                () = shared.draining.cancelled(), if leaving_since.is_none() => true,
                Ok(()) = latest.changed() => Router::latest(&latest, shared).is_none(),
            };
            conversation.close();
            if must_leave && leaving_since.is_none() {
                self.leave_at = Some(Instant::now());
            }
        }
    }

    /// Lets open requests finish. `None` if the caller then neither takes what is left nor goes.
    pub(super) async fn await_end<C: Future>(
        &self,
        mut connection: Pin<&mut C>,
    ) -> Option<C::Output> {
        let closed_at = Instant::now();
        loop {
            let patience = match self.conversation.may_owe_bytes() {
                true => self.shared.limits.close_timeout,
                false => GRACE,
            };
            let now = Instant::now();
            let due = self
                .conversation
                .quiet_since()
                .unwrap_or(now)
                .max(closed_at)
                + patience;
            if due <= now {
                return None;
            }
            tokio::select! {
                biased;
                outcome = connection.as_mut() => return Some(outcome),
                () = sleep_until(due) => {}
            }
        }
    }
}
