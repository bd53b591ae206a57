//! The routes that are running.

use tokio::task::JoinSet;
use tracing::info;
use weftls::Endpoint;

use super::error::RunError;
use crate::address::Address;
use crate::config::{Role, Route};
use crate::listener::Listener;
use crate::service::Service;
use crate::status::Board;

pub(super) struct Routes {
    keys: Endpoint,
    board: Board,
    running: Vec<Service>,
}

impl Routes {
    pub(super) fn new(keys: &Endpoint, board: &Board) -> Self {
        Self {
            keys: keys.clone(),
            board: board.clone(),
            running: Vec::new(),
        }
    }

    pub(super) fn adopt(&mut self, service: Service) {
        self.running.push(service);
        self.board.show(self.running.iter());
    }

    pub(super) async fn start(&mut self, routes: &[Route]) -> Result<(), RunError> {
        for route in routes {
            let endpoint = route.policy.build(self.keys.view())?;
            let (listen, limits) = (&route.listen, route.limits.clone());
            self.adopt(match route.role.clone() {
                Role::Server(backend) => {
                    Service::server(Listener::bind(listen).await?, endpoint, backend, limits)
                }
                Role::QuicServer(backend) => {
                    Service::quic_server(listen, endpoint, backend, limits).await?
                }
                Role::Client(upstream) | Role::ExposedClient(upstream) => {
                    let listener = Listener::bind(listen).await?;
                    // Only now is it known where systemd's socket, or `localhost`, really is.
                    if matches!(route.role, Role::Client(_)) && !listener.address().is_local() {
                        return Err(RunError::Exposed(listener.address().clone()));
                    }
                    Service::client(listener, endpoint, upstream, limits)
                }
            });
        }
        Ok(())
    }

    pub(super) fn announce(&self, status: Option<&Address>) {
        for service in &self.running {
            info!(
                listen = service.address().to_string(),
                status = status.map(Address::to_string),
                pid = std::process::id(),
                "listening"
            );
        }
    }

    /// Dropping the future cuts what is still open.
    pub(super) async fn drain(self) {
        JoinSet::from_iter(self.running.into_iter().map(Service::drain))
            .join_all()
            .await;
    }
}

/// Fails if a route's policy cannot be applied to `keys`.
pub(super) fn check(routes: &[Route], keys: &Endpoint) -> Result<(), RunError> {
    for route in routes {
        route.policy.build(keys.view())?;
    }
    Ok(())
}
