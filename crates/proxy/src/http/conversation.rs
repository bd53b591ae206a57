//! What is going on over one caller's connection. Its task, its requests and its transport share this.

use std::sync::{Arc, Mutex};

use hyper::Version;
use tokio::time::Instant;
use weftls_os::sync::lock;

use super::MAX_HEAD_BYTES;

pub(super) struct Conversation(Mutex<State>);

struct State {
    /// The version of its requests, once there has been one.
    version: Option<Version>,
    open_requests: usize,
    /// When a request last ended, or the caller last took some of a response.
    active_at: Instant,
    is_closing: bool,
    /// What an HTTP/1 caller has sent since its last request ended.
    head: Vec<u8>,
    has_unread_body: bool,
    is_over: bool,
}

impl Conversation {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            version: None,
            open_requests: 0,
            active_at: Instant::now(),
            is_closing: false,
            head: Vec::new(),
            has_unread_body: false,
            is_over: false,
        })))
    }

    pub(super) fn heard(&self, bytes: &[u8]) {
        let mut state = lock(&self.0);
        if state.open_requests == 0 && !state.is_http2() {
            let room = MAX_HEAD_BYTES - state.head.len();
            state.head.extend(&bytes[..bytes.len().min(room)]);
        }
    }

    pub(super) fn spoke(&self, bytes: usize) {
        let mut state = lock(&self.0);
        if bytes > MAX_CONTROL_BYTES || !state.is_http2() {
            state.active_at = Instant::now();
        }
    }

    /// Counts a request as open until the result is dropped.
    pub(super) fn begin(self: &Arc<Self>, version: Version, is_chunked: bool) -> Turn {
        let mut state = lock(&self.0);
        let is_ambiguous = is_chunked && has_two_lengths(&state.head);
        state.head.clear();
        state.version = Some(version);
        state.open_requests += 1;
        Turn {
            conversation: self.clone(),
            is_ambiguous,
            is_alone: state.open_requests == 1,
            has_unread_body: true,
            is_last: false,
        }
    }

    /// From now on, an HTTP/1 response is the connection's last.
    pub(super) fn close(&self) {
        lock(&self.0).is_closing = true;
    }

    pub(super) fn is_closing(&self) -> bool {
        lock(&self.0).is_closing
    }

    /// Whether hyper has all of the connection's last response.
    pub(super) fn is_over(&self) -> bool {
        lock(&self.0).is_over
    }

    pub(super) fn is_http2(&self) -> bool {
        lock(&self.0).is_http2()
    }

    /// Since when nothing has happened, unless a request is open.
    pub(super) fn quiet_since(&self) -> Option<Instant> {
        let state = lock(&self.0);
        (state.open_requests == 0).then_some(state.active_at)
    }

    /// Whether the end of a response could still be waiting for the caller to make room.
    pub(super) fn may_owe_bytes(&self) -> bool {
        let state = lock(&self.0);
        state.version.is_some() && state.head.is_empty()
    }

    /// Whether the caller may still be sending. A close would then reset the connection, and could
    /// take the last response with it.
    pub(super) fn may_send_more(&self) -> bool {
        let state = lock(&self.0);
        state.is_http2() || state.has_unread_body || !state.head.is_empty()
    }
}

impl State {
    fn is_http2(&self) -> bool {
        self.version == Some(Version::HTTP_2)
    }
}

/// One open request.
pub(super) struct Turn {
    pub(super) conversation: Arc<Conversation>,
    /// Whether it gave both a length and a transfer coding.
    pub(super) is_ambiguous: bool,
    /// Whether no other was open when it began.
    pub(super) is_alone: bool,
    pub(super) has_unread_body: bool,
    /// Whether the connection closes after its response.
    pub(super) is_last: bool,
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = lock(&self.conversation.0);
        state.open_requests -= 1;
        state.active_at = Instant::now();
        state.has_unread_body = self.has_unread_body;
        state.is_over = self.is_last;
    }
}

/// hyper hides the `Content-Length` of a chunked request, so this looks at the bytes. It misses a
/// pipelined request, which hyper then passes on as chunked alone, and as the connection's last.
fn has_two_lengths(head: &[u8]) -> bool {
    let has = |name: &[u8]| {
        let lines = head.trim_ascii_start().split(|byte| *byte == b'\n');
        (lines.take_while(|line| !matches!(line, [] | [b'\r'])))
            .filter_map(|line| line.get(..name.len()))
            .any(|start| start.eq_ignore_ascii_case(name))
    };
    has(b"content-length:") && has(b"transfer-encoding:")
}

/// HTTP/2 writes this little to answer a PING, which is no sign of a response on its way.
const MAX_CONTROL_BYTES: usize = 64;
