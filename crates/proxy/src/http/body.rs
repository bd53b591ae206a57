//! Bodies on their way through. One that is cut ends in an error, and never in its usual end.

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{iter, vec};

use h2::{Reason, RecvStream};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use tokio::time::{Instant, timeout};
use weftls_os::sync::lock;

use super::identity;

/// A request's body. Its start is kept, so that another target can have it if the first has not
/// acted on it.
pub(super) struct Upload(Option<Arc<Mutex<Source>>>);

struct Source {
    body: Incoming,
    /// All that has been read, while that is little.
    kept: Option<Vec<Bytes>>,
    /// Only the latest attempt may read.
    attempt: u32,
    removes_claims: bool,
    moved_at: Instant,
    outcome: Option<Outcome>,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Whole,
    Cut,
}

impl Upload {
    /// With `removes_claims`, its trailers cannot say who called.
    pub(super) fn new(body: Incoming, removes_claims: bool) -> Self {
        Self((!body.is_end_stream()).then(|| {
            Arc::new(Mutex::new(Source {
                body,
                kept: Some(Vec::new()),
                attempt: 0,
                removes_claims,
                moved_at: Instant::now(),
                outcome: None,
            }))
        }))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Reads a short body ahead, and says whether it is all on one line. A backend that leaves any
    /// other unread could take it for a request with headers of the caller's choice.
    pub(super) async fn is_one_line(&self) -> bool {
        let Some(source) = &self.0 else {
            return true;
        };
        let reading = poll_fn(|cx| {
            let mut source = lock(source);
            while let (Some(kept), Some(rest)) = (&source.kept, source.body.size_hint().exact()) {
                if rest == 0 {
                    let has_break =
                        |piece: &Bytes| piece.contains(&b'\n') || piece.contains(&b'\r');
                    return Poll::Ready(!kept.iter().any(has_break));
                }
                // Whatever is read here has to be kept.
                if rest + length(kept) as u64 > MAX_READ_AHEAD || kept.len() == MAX_KEPT_FRAMES {
                    break;
                }
                if ready!(source.poll_frame(cx)).is_none() {
                    break;
                }
            }
            Poll::Ready(false)
        });
        timeout(READ_AHEAD_PATIENCE, reading).await == Ok(true)
    }

    /// Ends the last attempt's reading, and says whether all that it has read was kept.
    pub(super) fn rewind(&self) -> bool {
        self.0.as_ref().is_none_or(|source| {
            let mut source = lock(source);
            source.attempt += u32::from(source.kept.is_some());
            source.kept.is_some()
        })
    }

    /// The body from its first byte, unless it has been cut.
    pub(super) fn body(&self) -> Option<RequestBody> {
        let mut body = RequestBody::default();
        if let Some(shared) = &self.0 {
            let source = lock(shared);
            body.again = source.kept.clone()?.into_iter();
            body.source = Some((shared.clone(), source.attempt));
        }
        Some(body)
    }

    /// There will be no further attempt.
    pub(super) fn commit(&self) {
        if let Some(source) = &self.0 {
            lock(source).kept = None;
        }
    }

    pub(super) fn moved_at(&self) -> Option<Instant> {
        self.0.as_ref().map(|source| lock(source).moved_at)
    }

    pub(super) fn is_read(&self) -> bool {
        (self.0.as_ref()).is_none_or(|source| lock(source).outcome == Some(Outcome::Whole))
    }

    pub(super) fn is_cut(&self) -> bool {
        (self.0.as_ref()).is_some_and(|source| lock(source).outcome == Some(Outcome::Cut))
    }
}

impl Source {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.moved_at = Instant::now();
        let mut frame = match next {
            Some(Ok(frame)) => frame,
            Some(Err(error)) => {
                (self.outcome, self.kept) = (Some(Outcome::Cut), None);
                return Poll::Ready(Some(Err(cut(&error))));
            }
            None => {
                self.outcome = Some(Outcome::Whole);
                return Poll::Ready(None);
            }
        };
        if frame.is_trailers() || self.body.is_end_stream() {
            self.outcome = Some(Outcome::Whole);
        }
        if let Some(trailers) = frame.trailers_mut().filter(|_| self.removes_claims) {
            identity::remove_claims(trailers);
        }
        self.kept = self.kept.take().and_then(|mut kept| {
            kept.push(frame.data_ref()?.clone());
            (kept.len() <= MAX_KEPT_FRAMES && length(&kept) <= MAX_KEPT_BYTES).then_some(kept)
        });
        Poll::Ready(Some(Ok(frame)))
    }
}

/// An [`Upload`] as one attempt sends it.
#[derive(Default)]
pub(super) struct RequestBody {
    gate: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    again: vec::IntoIter<Bytes>,
    source: Option<(Arc<Mutex<Source>>, u32)>,
}

impl RequestBody {
    /// Reads nothing until `gate` resolves. The first read is what sends `100 Continue`.
    pub(super) fn wait_for(&mut self, gate: impl Future<Output = ()> + Send + 'static) {
        self.gate = Some(Box::pin(gate));
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        if let Some(gate) = &mut self.gate {
            ready!(gate.as_mut().poll(cx));
            self.gate = None;
        }
        if let Some(bytes) = self.again.next() {
            return Poll::Ready(Some(Ok(Frame::data(bytes))));
        }
        let Some((source, attempt)) = &self.source else {
            return Poll::Ready(None);
        };
        let mut source = lock(source);
        match source.outcome {
            _ if source.attempt != *attempt => Poll::Ready(Some(Err(Reason::CANCEL.into()))),
            Some(Outcome::Cut) => Poll::Ready(Some(Err(Reason::CANCEL.into()))),
            Some(Outcome::Whole) => Poll::Ready(None),
            None => source.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        let has_all = |(source, attempt): &(Arc<Mutex<Source>>, u32)| {
            let source = lock(source);
            source.attempt == *attempt && source.outcome == Some(Outcome::Whole)
        };
        self.again.len() == 0 && self.source.as_ref().is_none_or(has_all)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = (self.source.as_ref())
            .map_or(Some(0), |(source, _)| lock(source).body.size_hint().exact());
        let again = length(self.again.as_slice()) as u64;
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(again + rest))
    }
}

/// Why a link gave no response.
pub(super) struct SendError {
    pub(super) cause: String,
    /// Nothing was sent, or the target has said that it did not process the request.
    pub(super) is_unprocessed: bool,
}

/// Where a response's body comes from.
pub(super) enum Download {
    Http1(Incoming),
    Http2(RecvStream),
    /// Our own line, until it has been sent.
    Line(Option<Bytes>),
}

/// A response's body, which keeps `T` for as long as it is being sent.
pub(super) struct ResponseBody<T: Kept> {
    source: Download,
    kept: T,
}

pub(super) trait Kept: Unpin {
    /// Called just before it is dropped, if an HTTP/2 target's response has come whole.
    fn note_whole(&mut self);
}

impl<T: Kept> ResponseBody<T> {
    pub(super) fn new(source: Download, kept: T) -> Self {
        Self { source, kept }
    }
}

impl<T: Kept> Drop for ResponseBody<T> {
    fn drop(&mut self) {
        if matches!(&self.source, Download::Http2(stream) if stream.is_end_stream()) {
            self.kept.note_whole();
        }
    }
}

impl<T: Kept> Body for ResponseBody<T> {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        match &mut self.source {
            Download::Http1(body) => Pin::new(body).poll_frame(cx).map_err(|error| cut(&error)),
            Download::Http2(stream) => poll_stream(stream, cx).map_err(|error| cut(&error)),
            Download::Line(line) => Poll::Ready(line.take().map(Frame::data).map(Ok)),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Download::Http1(body) => body.is_end_stream(),
            Download::Http2(stream) => stream.is_end_stream(),
            Download::Line(line) => line.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Download::Http1(body) => body.size_hint(),
            // Its `Content-Length`, if it has one, is passed on.
            Download::Http2(_) => SizeHint::new(),
            Download::Line(line) => SizeHint::with_exact(length(line.as_slice()) as u64),
        }
    }
}

fn poll_stream(
    stream: &mut RecvStream,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
    let frame = match ready!(stream.poll_data(cx)?) {
        Some(bytes) => {
            stream.flow_control().release_capacity(bytes.len())?;
            Some(Frame::data(bytes))
        }
        None => ready!(stream.poll_trailers(cx))?.map(Frame::trailers),
    };
    Poll::Ready(frame.map(Ok))
}

/// hyper resets an HTTP/2 stream for this error's reason, and drops an HTTP/1.1 connection.
type Cut = h2::Error;

/// Only a cancellation keeps its reason. Others could pass for a whole body, or invite a retry.
fn cut(error: &(dyn Error + 'static)) -> Cut {
    match h2_cause(error).and_then(h2::Error::reason) {
        Some(Reason::CANCEL) => Reason::CANCEL.into(),
        _ => Reason::INTERNAL_ERROR.into(),
    }
}

fn h2_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a h2::Error> {
    iter::successors(Some(error), |&cause| cause.source()).find_map(<dyn Error>::downcast_ref)
}

fn length(pieces: &[Bytes]) -> usize {
    pieces.iter().map(Bytes::len).sum()
}

const MAX_KEPT_BYTES: usize = 1 << 20;
/// However small, each may hold on to a whole read buffer.
const MAX_KEPT_FRAMES: usize = 128;
/// Beside a longer body, a new connection to the backend costs little.
const MAX_READ_AHEAD: u64 = 64 << 10;
const READ_AHEAD_PATIENCE: Duration = Duration::from_millis(20);
