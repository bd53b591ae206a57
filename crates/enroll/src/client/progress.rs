//! Deadlines that a slow link does not miss, and a silent one does.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};
use weftls_http::within;
use weftls_os::sync::lock;

/// From when on the peer of one connection counts as silent.
#[derive(Clone)]
pub(super) struct Progress(Arc<Mutex<Instant>>);

impl Progress {
    pub(super) fn of<S>(stream: S) -> (Self, Metered<S>) {
        let progress = Self(Arc::new(Mutex::new(Instant::now())));
        (progress.clone(), Metered { stream, progress })
    }

    /// Fails once the peer has been silent for `patience`, or all of `work` takes too long.
    pub(super) async fn bound<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        self.sent(0);
        let stalled = async {
            while Instant::now() < self.silent_since() + patience {
                sleep_until(self.silent_since() + patience).await;
            }
            let cause = format!("no answer in {} s", patience.as_secs());
            Err(io::Error::new(io::ErrorKind::TimedOut, cause))
        };
        tokio::select! {
            biased;
            outcome = within(LONGEST_EXCHANGE, work) => outcome,
            outcome = stalled => outcome,
        }
    }

    fn silent_since(&self) -> Instant {
        *lock(&self.0)
    }

    fn heard(&self) {
        *lock(&self.0) = Instant::now();
    }

    /// The kernel takes bytes at once, but the peer cannot answer until they have crossed the link.
    fn sent(&self, bytes: usize) {
        let (mut since, now) = (lock(&self.0), Instant::now());
        let crossing = TIME_PER_BYTE.saturating_mul(bytes.try_into().unwrap_or(u32::MAX));
        *since = (now.max(*since) + crossing).min(now + LONGEST_CROSSING);
    }
}

/// A stream that reports to a [`Progress`].
pub(super) struct Metered<S> {
    stream: S,
    progress: Progress,
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.progress.heard();
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes))?;
        self.progress.sent(count);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// 8 kbit/s.
const TIME_PER_BYTE: Duration = Duration::from_millis(1);
const LONGEST_CROSSING: Duration = Duration::from_secs(120);
/// Enough for two megabytes at 10 kbit/s.
const LONGEST_EXCHANGE: Duration = Duration::from_secs(30 * 60);

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::sleep;

    use super::*;

    /// Sends `asked` bytes, and reads `answered` that come `gap` seconds apart. Returns whether
    /// that worked, and after how many seconds.
    async fn exchange(asked: usize, answered: usize, gap: u64) -> (bool, u64) {
        let (near, mut far) = duplex(1 << 20);
        let (progress, mut near) = Progress::of(near);
        tokio::spawn(async move {
            while let ((), Ok(())) = (sleep(Duration::from_secs(gap)).await, far.write_u8(0).await)
            {
            }
        });
        let started = Instant::now();
        let work = async {
            near.write_all(&vec![0; asked]).await?;
            near.read_exact(&mut vec![0; answered]).await
        };
        let outcome = progress.bound(Duration::from_secs(10), work).await;
        (outcome.is_ok(), started.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn only_silence_and_the_overall_bound_end_an_exchange() {
        assert_eq!(exchange(0, 20, 9).await, (true, 180));
        assert_eq!(exchange(0, 20, 11).await, (false, 10));
        assert_eq!(exchange(20_000, 1, 25).await, (true, 25));
        assert_eq!(exchange(500_000, 1, 1000).await, (false, 130));
        assert_eq!(exchange(0, 1000, 9).await, (false, 1800));
    }
}
