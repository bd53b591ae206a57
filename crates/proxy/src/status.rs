//! `/_status` and `/_metrics/prometheus`, over plain HTTP.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::time::timeout;
use weftls::internal::Admission;
use weftls_pki::escape_json;

pub(crate) use self::board::Board;
use self::process::Process;
use crate::accept::{AcceptLoop, Incoming};
use crate::listener::Listener;
use crate::reload::{Feed, Reloader};
use crate::serving::Serving;

mod board;
mod health;
mod process;

/// The health and the metrics of all that a supervisor runs.
pub struct Status {
    board: Board,
    phase: Phase,
    registry: Registry,
    backend_fault: Fault,
    own_fault: Fault,
}

type Fault = Box<dyn Fn() -> Option<String> + Send + Sync>;

impl Status {
    /// Reports on whatever is put on its board.
    pub(crate) fn of_process(reloader: &Reloader) -> Self {
        let (board, mut registry) = (Board::default(), Registry::with_prefix("weftls"));
        registry.register_collector(Box::new(board.clone()));
        registry.register_collector(Box::new(Process(reloader.clone())));
        Self {
            board,
            phase: Phase::Serving(reloader.clone()),
            registry,
            backend_fault: Box::new(|| None),
            own_fault: Box::new(|| None),
        }
    }

    /// Reports on a process that has no certificate yet.
    pub(crate) fn of_newcomer(feed: &Feed) -> Self {
        Self {
            board: Board::default(),
            phase: Phase::Joining(feed.clone()),
            registry: Registry::default(),
            backend_fault: Box::new(|| None),
            own_fault: Box::new(|| None),
        }
    }

    pub(crate) fn board(&self) -> &Board {
        &self.board
    }

    /// For a service's own metrics. Their names get the prefix `weftls_`.
    pub fn registry(&mut self) -> &mut Registry {
        &mut self.registry
    }

    /// For a service with no target: `fault` says what, if anything, keeps it from working.
    pub fn backend_fault(&mut self, fault: impl Fn() -> Option<String> + Send + Sync + 'static) {
        self.backend_fault = Box::new(fault);
    }

    /// Those of its faults that leave it nothing to serve. Only they fail `/_status/serving`.
    pub fn own_fault(&mut self, fault: impl Fn() -> Option<String> + Send + Sync + 'static) {
        self.own_fault = Box::new(fault);
    }

    /// Answers requests on `listener` for as long as the result is kept.
    pub(crate) fn accept(self: Arc<Self>, listener: Listener) -> AcceptLoop {
        let admission = Admission::new(MAX_CONNECTIONS, MAX_CONNECTIONS);
        AcceptLoop::spawn(listener, admission, Counter::default(), move |incoming| {
            tokio::spawn(self.clone().converse(incoming));
        })
    }

    /// Answers one request. Callers are never trusted, so they can always be evicted.
    async fn converse(self: Arc<Self>, incoming: Incoming) {
        let Incoming {
            mut socket,
            mut slot,
            ..
        } = incoming;
        let routes = self.board.routes();
        let checks = routes
            .iter()
            .map(|route| route.shared.limits.connect_timeout);
        let limit = REQUEST_TIMEOUT.saturating_add(checks.max().unwrap_or_default());
        let _ = timeout(limit, async {
            if slot.unless_evicted(socket.has_input()).await != Some(true) {
                return;
            }
            slot.heard();
            let limits = weftls_http::Limits {
                head_bytes: MAX_REQUEST,
                idle: REQUEST_TIMEOUT,
                age: limit,
                grace: Duration::ZERO,
                single_request: true,
            };
            let respond = |request| self.respond(request);
            let connection = weftls_http::serve(socket, limits, pending::<()>(), respond);
            slot.unless_evicted(connection).await;
        })
        .await;
    }

    async fn respond(&self, request: Request<hyper::body::Incoming>) -> Response<Full<Bytes>> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".into());
            let allowed = HeaderValue::from_static("GET, HEAD");
            response.headers_mut().insert(ALLOW, allowed);
            return response;
        }
        match request.uri().path() {
            "/_status" => self.health(&self.board.routes(), &self.backend_fault).await,
            "/_status/serving" => self.health(&self.board.routes(), &self.own_fault).await,
            // A start-up probe may take an answer here to mean that the routes listen.
            "/_metrics/prometheus" if matches!(self.phase, Phase::Joining(_)) => {
                self.health(&[], &self.backend_fault).await
            }
            "/_metrics/prometheus" => {
                let mut text = String::new();
                match encode(&mut text, &self.registry) {
                    Ok(()) => reply(StatusCode::OK, OPEN_METRICS, text),
                    Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string()),
                }
            }
            path => match self.route_at(path) {
                Some(route) => self.health(&[route], &self.backend_fault).await,
                None => {
                    let hint = "try /_status, /_status/ROLE/NAME or /_metrics/prometheus\n";
                    reply(StatusCode::NOT_FOUND, TEXT, hint.into())
                }
            },
        }
    }

    /// The health of the process with all of `routes`.
    async fn health(&self, routes: &[Serving], fault: &Fault) -> Response<Full<Bytes>> {
        let report = match &self.phase {
            Phase::Joining(feed) => health::joining(feed),
            Phase::Serving(reloader) => health::report(routes, reloader, fault()).await,
        };
        let code = match report["ok"] == true {
            true => StatusCode::OK,
            false => StatusCode::SERVICE_UNAVAILABLE,
        };
        reply(
            code,
            "application/json",
            escape_json(&format!("{report}\n")),
        )
    }

    /// The route that a path such as `/_status/server/orders` names.
    fn route_at(&self, path: &str) -> Option<Serving> {
        let (role, name) = path.strip_prefix("/_status/")?.split_once('/')?;
        let is_named = |it: &&Serving| {
            it.shared.kind.role() == role && it.shared.name.as_deref() == Some(name)
        };
        self.board.routes().iter().find(is_named).cloned()
    }
}

impl std::fmt::Debug for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Status").finish_non_exhaustive()
    }
}

enum Phase {
    Joining(Feed),
    Serving(Reloader),
}

fn reply(code: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = code;
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST: usize = 16 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
