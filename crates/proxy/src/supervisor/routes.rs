//! The routes that are running.

use tokio::task::JoinSet;
use tracing::info;
use weftls::Endpoint;

use super::error::RunError;
use crate::address::Address;
use crate::config::{Role, Route};
use crate::handover::Handover;
use crate::listener::Reserved;
use crate::quic::port::Port;
use crate::server::Backend;
use crate::service::Service;
use crate::shared::Settings;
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

    pub(super) async fn start(
        &mut self,
        routes: &[Route],
        handover: &Handover,
    ) -> Result<(), RunError> {
        let mut reserved = Vec::new();
        for route in routes {
            let endpoint = route.policy.build(self.keys.view())?;
            reserved.push((route, endpoint, reserve(route, handover).await?));
        }
        for (route, endpoint, socket) in reserved {
            let settings = Settings {
                name: route.name.clone(),
                endpoint,
                limits: route.limits.clone(),
            };
            self.adopt(match socket {
                Socket::Udp(port, backends) => Service::on_port(port, settings, &backends),
                Socket::Stream(socket) => {
                    Service::on_listener(socket.open()?, settings, &route.role)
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

enum Socket {
    Stream(Reserved),
    Udp(Port, Vec<Backend>),
}

async fn reserve(route: &Route, handover: &Handover) -> Result<Socket, RunError> {
    if let Role::QuicServer(backends) = &route.role {
        return Ok(Socket::Udp(
            Port::bind(&route.listen, handover).await?,
            backends.clone(),
        ));
    }
    let reserved = Reserved::new(&route.listen, handover).await?;
    // Only now is it known where systemd's socket, or `localhost`, really is.
    match matches!(route.role, Role::Client(_)) && !reserved.address().is_local() {
        true => Err(RunError::Exposed(reserved.address().clone())),
        false => Ok(Socket::Stream(reserved)),
    }
}

/// Fails if a route's policy cannot be applied to `keys`.
pub(super) fn check(routes: &[Route], keys: &Endpoint) -> Result<(), RunError> {
    for route in routes {
        route.policy.build(keys.view())?;
    }
    Ok(())
}
