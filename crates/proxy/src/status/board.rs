//! The routes that the status port reports on, and their metrics.

use std::fmt;
use std::sync::{Arc, Mutex};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use weftls_http::metrics;
use weftls_os::sync::lock;

use crate::balance::Report;
use crate::metrics::Requests;
use crate::service::Service;
use crate::serving::Serving;
use crate::shared::Shared;

#[derive(Clone, Default)]
pub(crate) struct Board(Arc<Mutex<Arc<[Serving]>>>);

impl Board {
    /// Replaces what is shown.
    pub(crate) fn show<'a>(&self, services: impl Iterator<Item = &'a Service>) {
        let routes = services.map(|service| service.serving.clone()).collect();
        *lock(&self.0) = routes;
    }

    pub(super) fn routes(&self) -> Arc<[Serving]> {
        lock(&self.0).clone()
    }
}

impl Collector for Board {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut out = PerRoute(encoder, self.routes());
        let counter = ConstCounter::<u64>::new;
        let gauge = |value: usize| ConstGauge::new(value as i64);

        out.family("handshakes", "TLS handshakes", |route| {
            let kinds = route.shared.metrics.handshakes().into_iter();
            kinds.map(|(kind, count)| {
                let labels = vec![
                    ("result", kind.result.into()),
                    ("peer_auth", kind.peer_auth),
                    ("group", kind.group),
                ];
                (labels, counter(count))
            })
        })?;
        out.each(
            "classical_handshakes",
            "Successful handshakes whose group or certificates were not post-quantum",
            |route| route.shared.metrics.classical.clone(),
        )?;
        out.each(
            "handshake_duration_seconds",
            "The time from accepting or dialling to a finished handshake",
            |route| route.shared.metrics.handshake_seconds.clone(),
        )?;
        out.family(
            "connections_closed",
            "Connections, by how they ended",
            |route| {
                let endings = route.shared.metrics.endings().into_iter();
                endings.map(|(result, count)| (vec![("result", result.into())], count))
            },
        )?;
        out.family(
            "http_requests",
            "HTTP requests, by the class of their status",
            |route| {
                let requests = route.shared.metrics.requests.get().map(Requests::classes);
                (requests.into_iter().flatten())
                    .map(|(class, count)| (vec![("status", class)], count))
            },
        )?;
        out.family(
            "http_request_duration_seconds",
            "The time from a request's head to its response's",
            |route| {
                (route.shared.metrics.requests.get()).map(|all| (Vec::new(), all.seconds.clone()))
            },
        )?;
        out.family("bytes", "Plaintext bytes forwarded", |route| {
            let traffic = route.shared.metrics.traffic.clone();
            [
                ("decrypted", traffic.decrypted),
                ("encrypted", traffic.encrypted),
            ]
            .map(|(direction, count)| (vec![("direction", direction.into())], count))
        })?;
        out.each(
            "connections_open",
            "Open connections, pending ones included",
            |route| gauge(route.shared.admission.open()),
        )?;
        out.each(
            "handshakes_pending",
            "Clients that have yet to authenticate",
            |route| gauge(route.shared.handshakes.pending()),
        )?;

        out.targets("target_up", "1 unless the target last failed", |target| {
            gauge(target.fault.is_none().into())
        })?;
        out.targets(
            "target_connections_open",
            "Open connections and attempts",
            |target| gauge(target.open as usize),
        )?;
        out.targets(
            "target_connections",
            "Connections that the target took",
            |target| counter(target.connections),
        )?;
        out.targets(
            "target_failures",
            "Attempts and checks that failed",
            |target| counter(target.failures),
        )
    }
}

impl fmt::Debug for Board {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Board").finish_non_exhaustive()
    }
}

/// Writes each metric once, with the samples of all routes.
struct PerRoute<'a>(DescriptorEncoder<'a>, Arc<[Serving]>);

impl PerRoute<'_> {
    /// A metric with one sample for each route.
    fn each<M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        sample: impl Fn(&Serving) -> M,
    ) -> fmt::Result {
        self.family(name, help, |route| [(Vec::new(), sample(route))])
    }

    /// A metric with one sample for each address of each target.
    fn targets<M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        sample: impl Fn(&Report) -> M,
    ) -> fmt::Result {
        // The encoder takes values as they are, and a unix socket's path may hold anything.
        let quote = |text: &str| {
            text.replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
        };
        self.family(name, help, |route| {
            route.targets().into_iter().map(|target| {
                let labels = vec![
                    ("target", quote(&target.target)),
                    ("address", quote(&target.address)),
                ];
                (labels, sample(&target))
            })
        })
    }

    fn family<M: EncodeMetric + TypedMetric, I: IntoIterator<Item = (Labels, M)>>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl Fn(&Serving) -> I,
    ) -> fmt::Result {
        let samples = self.1.iter().flat_map(|route| {
            let Shared { name, kind, .. } = &*route.shared;
            samples(route).into_iter().map(move |(mut labels, metric)| {
                if let Some(name) = name {
                    labels.extend([("route", name.clone()), ("role", kind.role().into())]);
                }
                (labels, metric)
            })
        });
        metrics::family(&mut self.0, (name, help), samples)
    }
}

type Labels = Vec<(&'static str, String)>;
