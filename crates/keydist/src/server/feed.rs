//! One subscription: stored records for each name as it is added, and new ones as they come.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use tokio::sync::mpsc;
use tokio::time::timeout;
use weftls_looma::OwnerId;

use super::Shared;
use super::hub::{Membership, News};
use super::name_list::{Line, NameList};
use super::refusal::Refusal;
use crate::names::Topic;
use crate::wire::{Frame, HEARTBEAT_INTERVAL};

pub(super) struct Feed {
    shared: Arc<Shared>,
    names: NameList<Incoming>,
    membership: Membership,
    news: mpsc::Receiver<News>,
}

impl Feed {
    /// Reads the opening names: all of a body of known length, else those up to a blank line.
    pub(super) async fn open(
        shared: Arc<Shared>,
        owner: OwnerId,
        body: Incoming,
    ) -> Result<Self, Refusal> {
        let is_open_ended = body.size_hint().exact().is_none();
        let (mut membership, news) = shared.hub.join(owner)?;
        let mut names = NameList::new(body);
        loop {
            match names.next().await? {
                Line::Name(topic) => drop(membership.follow(topic)?),
                Line::Blank if !is_open_ended => {}
                Line::Blank | Line::End => {
                    return Ok(Self {
                        shared,
                        names,
                        membership,
                        news,
                    });
                }
            }
        }
    }

    pub(super) async fn run(mut self, frames: mpsc::Sender<Bytes>) {
        let out = Outlet(frames);
        // Names are followed before the store is read, so a record may come twice but is never missed.
        let Err(reason) = tokio::select! {
            biased;
            ended = out.push_news(&mut self.news) => ended,
            ended = out.send_backlogs(&self.shared, &mut self.names, &mut self.membership) => ended,
        };
        drop(self.membership);
        let _ = timeout(
            LAST_WORDS,
            out.send(Frame::encode(Frame::CLOSING, reason.as_bytes())),
        )
        .await;
    }
}

/// The way to the subscriber. An error is the reason to end the subscription.
struct Outlet(mpsc::Sender<Bytes>);

impl Outlet {
    async fn push_news(&self, news: &mut mpsc::Receiver<News>) -> Result<Infallible, String> {
        loop {
            let frame = match timeout(HEARTBEAT_INTERVAL, news.recv()).await {
                Ok(None) => {
                    return Err("the service is stopping, or its store was interrupted".into());
                }
                Ok(Some((_, queued))) if queued.elapsed() > MAX_LAG => {
                    return Err(format!(
                        "the subscriber is over {} s behind",
                        MAX_LAG.as_secs()
                    ));
                }
                Ok(Some((frame, _))) => frame,
                Err(_) => Frame::encode(Frame::HEARTBEAT, &[]),
            };
            self.send(frame).await?;
        }
    }

    async fn send_backlogs(
        &self,
        shared: &Shared,
        names: &mut NameList<Incoming>,
        membership: &mut Membership,
    ) -> Result<Infallible, String> {
        self.send_stored(shared, membership.topics()).await?;
        self.send(Frame::encode(Frame::CAUGHT_UP, &[])).await?;
        loop {
            match names.next().await.map_err(|refusal| refusal.reason)? {
                Line::Name(topic) => {
                    if membership.follow(topic).map_err(|refusal| refusal.reason)? {
                        self.send_stored(shared, &[topic]).await?;
                    }
                }
                Line::Blank => {}
                Line::End => return std::future::pending().await,
            }
        }
    }

    /// Reads one owner's records at a time, so that a slow subscriber holds little memory.
    async fn send_stored(&self, shared: &Shared, topics: &[Topic]) -> Result<(), String> {
        let reason = |error| Refusal::from(error).reason;
        let mut sent = HashSet::new();
        for topic in topics {
            let owners = shared.store.owners(*topic).await.map_err(reason)?;
            for owner in owners.into_iter().filter(|owner| sent.insert(*owner)) {
                for frame in shared.store.frames(owner).await.map_err(reason)? {
                    self.send(frame).await?;
                }
            }
        }
        Ok(())
    }

    async fn send(&self, frame: Bytes) -> Result<(), String> {
        let sent = self.0.send_timeout(frame, 3 * HEARTBEAT_INTERVAL).await;
        sent.map_err(|_| "the subscriber has stopped reading".to_owned())
    }
}

const LAST_WORDS: Duration = Duration::from_secs(1);
/// A queue keeps records alive that the store has dropped, so a slow reader may not keep it long.
const MAX_LAG: Duration = Duration::from_secs(30);

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[tokio::test]
    async fn a_subscriber_is_cut_off_at_the_first_record_that_has_waited_over_30_seconds() {
        let (queue, mut news) = mpsc::channel(3);
        for (frame, seconds) in [("timely", 1), ("late", 31), ("later", 0)] {
            let queued = Instant::now() - Duration::from_secs(seconds);
            queue.try_send((Bytes::from(frame), queued)).unwrap();
        }
        drop(queue);
        let (frames, mut sent) = mpsc::channel(3);
        let Err(reason) = Outlet(frames).push_news(&mut news).await;
        assert_eq!(reason, "the subscriber is over 30 s behind");
        assert_eq!(sent.recv().await.unwrap(), "timely");
        assert_eq!(sent.recv().await, None);
    }
}
