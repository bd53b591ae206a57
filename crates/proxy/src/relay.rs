//! Copying between two streams, so that each sees how the other really ended.

use std::future::{Future, poll_fn};
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, timeout};

use crate::buffer::Chunk;

/// One of the two streams of a proxied connection, whatever carries it.
///
/// A read returns no bytes only if the peer ended its stream on purpose. `poll_shutdown` ends
/// ours on purpose. Dropping a leg before that must look like a failure to the peer.
pub(crate) trait Leg: AsyncRead + AsyncWrite + Unpin + Send {
    /// Whether dropping the leg now would lose bytes that it has accepted.
    fn has_unsent(&self) -> bool {
        false
    }
}

/// Why a connection did not run to a clean end in both directions.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Cut {
    #[error("on the encrypted side: {}", describe(.0))]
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

/// Copies both ways until both directions have ended. The caller then drops the legs.
pub(crate) async fn relay(
    encrypted: &mut impl Leg,
    plaintext: &mut impl Leg,
    close_timeout: Duration,
    traffic: &Traffic,
) -> Result<(), Cut> {
    let mut inward = Flow::new(&traffic.decrypted);
    let mut outward = Flow::new(&traffic.encrypted);
    let mut silence = pin!(sleep(close_timeout));

    poll_fn(|cx| {
        // One step each in turn: a busy direction would otherwise spend the task's whole budget.
        let mut moved = false;
        loop {
            let inward_moved = inward.step(encrypted, plaintext, &outward, cx).is_ready();
            let outward_moved = outward.step(plaintext, encrypted, &inward, cx).is_ready();
            if !inward_moved && !outward_moved {
                break;
            }
            moved = true;
        }

        let limit = match (&inward.state, &outward.state) {
            (State::SourceFailed(_), _) | (_, State::SourceFailed(_)) => return Poll::Ready(()),
            _ if inward.is_over() && outward.is_over() => return Poll::Ready(()),
            // The broken leg may have answered before it broke. Let that answer through.
            (State::SinkFailed(_), _) | (_, State::SinkFailed(_)) => GRACE,
            // A direction that is waiting for a slow reader is not silent.
            (State::Done, State::Reading) | (State::Reading, State::Done) => close_timeout,
            _ => return Poll::Pending,
        };
        if moved {
            silence.set(sleep(limit));
        }
        silence.as_mut().poll(cx)
    })
    .await;

    // A read error says more than a write error: it may be a TLS alert.
    let cut = match (inward.state, outward.state) {
        (State::Done, State::Done) => return Ok(()),
        (State::SourceFailed(error), _) => Cut::Encrypted(error),
        (_, State::SourceFailed(error)) | (State::SinkFailed(error), _) => Cut::Plaintext(error),
        (_, State::SinkFailed(error)) => Cut::Encrypted(error),
        _ => Cut::Silent,
    };
    // A reset would overtake whatever the kernel has not sent yet.
    let started = Instant::now();
    let _ = timeout(GRACE, async {
        let (encrypted, plaintext) = (encrypted, plaintext);
        while encrypted.has_unsent() || plaintext.has_unsent() {
            sleep(started.elapsed() / 8 + Duration::from_millis(1)).await;
        }
    })
    .await;
    Err(cut)
}

/// One direction of a connection.
struct Flow<'a> {
    state: State,
    bytes: &'a Counter,
}

impl<'a> Flow<'a> {
    fn new(bytes: &'a Counter) -> Self {
        Self {
            state: State::Reading,
            bytes,
        }
    }

    /// Does one read or write. Ready means that there may be more to do.
    fn step(
        &mut self,
        source: &mut impl Leg,
        sink: &mut impl Leg,
        reverse: &Self,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if matches!(reverse.state, State::SourceFailed(_)) {
            return Poll::Pending;
        }
        let sink = Pin::new(sink);
        let next = match &mut self.state {
            State::Reading => Ok(match ready!(Chunk::poll_read(source, cx)) {
                Ok(Some(chunk)) => State::Writing(chunk),
                Ok(None) if reverse.met_reset() => {
                    State::SourceFailed(io::ErrorKind::ConnectionReset.into())
                }
                Ok(None) => State::Ending,
                Err(error) => State::SourceFailed(error),
            }),
            State::Writing(chunk) => match ready!(sink.poll_write(cx, chunk.bytes())) {
                Ok(0) => Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => {
                    self.bytes.inc_by(count as u64);
                    if !chunk.consume(count) {
                        return Poll::Ready(());
                    }
                    Ok(State::Flushing)
                }
                Err(error) => Err(error),
            },
            State::Flushing => ready!(sink.poll_flush(cx)).map(|()| State::Reading),
            State::Ending => ready!(sink.poll_shutdown(cx)).map(|()| State::Done),
            State::Done | State::SourceFailed(_) | State::SinkFailed(_) => return Poll::Pending,
        };
        self.state = next.unwrap_or_else(State::SinkFailed);
        Poll::Ready(())
    }

    /// A socket reports a reset once. If a write took the report, reads then see a false end.
    /// A broken pipe is different: there the peer had ended its stream first.
    fn met_reset(&self) -> bool {
        matches!(&self.state, State::SinkFailed(error) if error.kind() != io::ErrorKind::BrokenPipe)
    }

    fn is_over(&self) -> bool {
        matches!(self.state, State::Done | State::SinkFailed(_))
    }
}

enum State {
    Reading,
    Writing(Chunk),
    Flushing,
    Ending,
    Done,
    SourceFailed(io::Error),
    SinkFailed(io::Error),
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        // rustls's own text is a paragraph with a link.
        io::ErrorKind::UnexpectedEof => "the peer left without a TLS close_notify".into(),
        _ => error.to_string(),
    }
}

/// How long the last bytes of a failed connection may wait for their reader.
const GRACE: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use tokio::io::ReadBuf;

    use super::*;

    #[tokio::test]
    async fn bytes_survive_any_splitting_and_stalling() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut data = || -> Vec<u8> { (0..rng.usize(..3000)).map(|_| rng.u8(..)).collect() };
            let (up, down) = (data(), data());
            let (mut a, mut b) = (Script::new(seed, &up), Script::new(!seed, &down));
            let traffic = Traffic::default();
            relay(&mut a, &mut b, LONG, &traffic).await.unwrap();
            assert_eq!((&b.flushed, &a.flushed), (&up, &down));
            assert!(a.ended && b.ended);
            assert_eq!(traffic.decrypted.get(), up.len() as u64);
        }
    }

    #[tokio::test]
    async fn a_failed_source_delivers_its_bytes_and_no_end() {
        for seed in 0..50 {
            let (mut a, mut b) = (Script::new(seed, &[7; 500]), Script::new(!seed, &[]));
            a.read_error = Some(io::ErrorKind::UnexpectedEof);
            let cut = relay(&mut a, &mut b, LONG, &Traffic::default()).await;
            assert!(matches!(cut, Err(Cut::Encrypted(_))));
            assert_eq!((b.flushed, b.ended), (vec![7; 500], false));
        }
    }

    #[tokio::test]
    async fn an_end_that_follows_a_failed_write_counts_only_after_a_broken_pipe() {
        for (error, ended) in [
            (io::ErrorKind::ConnectionReset, false),
            (io::ErrorKind::BrokenPipe, true),
        ] {
            let (mut a, mut b) = (Script::new(1, b"upload"), Script::new(2, &[7; 5000]));
            b.write_error = Some(error);
            let cut = relay(&mut a, &mut b, LONG, &Traffic::default()).await;
            assert!(matches!(cut, Err(Cut::Plaintext(_))));
            assert_eq!((a.flushed, a.ended), (vec![7; 5000], ended));
        }
    }

    /// A leg that moves a few bytes at a time, stalls at random, and buffers until flushed.
    struct Script {
        rng: fastrand::Rng,
        input: VecDeque<u8>,
        read_error: Option<io::ErrorKind>,
        write_error: Option<io::ErrorKind>,
        written: Vec<u8>,
        flushed: Vec<u8>,
        ended: bool,
    }

    impl Script {
        fn new(seed: u64, input: &[u8]) -> Self {
            Self {
                rng: fastrand::Rng::with_seed(seed),
                input: input.to_vec().into(),
                read_error: None,
                write_error: None,
                written: Vec::new(),
                flushed: Vec::new(),
                ended: false,
            }
        }

        fn quota(&mut self, cx: &mut Context<'_>) -> Poll<usize> {
            if self.rng.bool() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Poll::Ready(self.rng.usize(1..100))
        }
    }

    impl Leg for Script {}

    impl AsyncRead for Script {
        fn poll_read(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            output: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            let count = ready!(self.quota(cx)).min(self.input.len());
            output.put_slice(&self.input.drain(..count).collect::<Vec<_>>());
            Poll::Ready(match self.read_error {
                Some(error) if count == 0 => Err(error.into()),
                _ => Ok(()),
            })
        }
    }

    impl AsyncWrite for Script {
        fn poll_write(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            assert!(!self.ended);
            let count = ready!(self.quota(cx)).min(bytes.len());
            self.written.extend(&bytes[..count]);
            Poll::Ready(self.write_error.map_or(Ok(count), |e| Err(e.into())))
        }

        fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            let this = self.get_mut();
            ready!(this.quota(cx));
            this.flushed.append(&mut this.written);
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            ready!(self.quota(cx));
            self.ended = true;
            Poll::Ready(Ok(()))
        }
    }

    const LONG: Duration = Duration::from_secs(600);
}
