//! The routes that are running, and changes to them.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::info;
use weftls::Endpoint;
use weftls::internal::Admission;

use super::plan::{Plan, Socket, Step};
use crate::address::Address;
use crate::config::Route;
use crate::limits::room_for_connections;
use crate::peers::Watchlist;
use crate::service::Service;
use crate::shared::Settings;
use crate::status::Board;

pub(super) struct Routes {
    board: Board,
    watchlist: Watchlist,
    /// The room for connections that named routes share. A lone route has it all.
    budget: Arc<Admission>,
    running: Vec<(Route, Service)>,
    /// Services that are no routes.
    others: Vec<Service>,
    /// Routes that have been removed, and are draining.
    leaving: JoinSet<()>,
}

impl Routes {
    pub(super) fn new(board: &Board, watchlist: &Watchlist) -> Self {
        Self {
            board: board.clone(),
            watchlist: watchlist.clone(),
            budget: Admission::new(0, usize::MAX),
            running: Vec::new(),
            others: Vec::new(),
            leaving: JoinSet::new(),
        }
    }

    pub(super) fn adopt(&mut self, service: Service) {
        self.watchlist.add(&service.serving.shared.peers);
        self.others.push(service);
    }

    /// Where the first service that is no route listens.
    pub(super) fn other_address(&self) -> Option<Address> {
        Some(self.others.first()?.address().clone())
    }

    /// Each route, and the address that it really has.
    pub(super) fn running(&self) -> Vec<(&Route, &Address)> {
        let running = self.running.iter();
        running
            .map(|(route, service)| (route, service.address()))
            .collect::<Vec<_>>()
    }

    /// Carries out a plan that was made for the routes as they are.
    ///
    /// Routes that it leaves out get `drain_time` to finish. Returns the places of the new ones.
    pub(super) fn apply(&mut self, plan: Plan, drain_time: Duration) -> Vec<usize> {
        // A listener has a socket and a mark.
        let room = room_for_connections(2 * plan.0.len());
        self.budget.resize(room, usize::MAX);

        let mut old: Vec<_> = mem::take(&mut self.running).into_iter().map(Some).collect();
        let mut take = |place: usize| old[place].take().expect("a plan uses each route once").1;
        let mut added = Vec::new();
        for (route, step) in plan.0 {
            let service = match step {
                Step::Keep(place) => take(place),
                Step::Update(place, endpoint) => {
                    let mut service = take(place);
                    service.update(self.settings(&route, endpoint), &route.role);
                    info!(parent: &service.serving.shared.span, "route changed");
                    service
                }
                Step::Add(socket, endpoint) => {
                    added.push(self.running.len());
                    self.start(&route, socket, endpoint)
                }
            };
            self.running.push((route, service));
        }
        let routes = self.running.iter().map(|(_, service)| service);
        self.board.show(routes.chain(&self.others));

        while self.leaving.try_join_next().is_some() {}
        for (_, service) in old.into_iter().flatten() {
            self.leaving.spawn(remove(service, drain_time));
        }
        added
    }

    /// Logs where the routes in these `places` listen, and at the start the other services too.
    pub(super) fn announce(&self, places: &[usize], with_others: bool, status: Option<&Address>) {
        if with_others {
            let protection = weftls::clones::protection();
            let prepares_keys = protection.allows_preparing();
            info!(prepares_keys, reason = %protection, "protection against clones");
        }
        let routes = places.iter().map(|place| &self.running[*place].1);
        for service in routes.chain(self.others.iter().filter(|_| with_others)) {
            info!(
                parent: &service.serving.shared.span,
                listen = service.address().to_string(),
                status = status.map(Address::to_string),
                pid = std::process::id(),
                "listening"
            );
        }
    }

    /// Dropping the future cuts what is still open.
    pub(super) async fn drain(mut self) {
        let routes = self.running.into_iter().map(|(_, service)| service);
        for service in routes.chain(self.others) {
            self.leaving.spawn(service.drain());
        }
        self.leaving.join_all().await;
    }

    fn start(&self, route: &Route, socket: Socket, endpoint: Endpoint) -> Service {
        let settings = self.settings(route, endpoint);
        let service = match socket {
            Socket::Stream(listener) => Service::on_listener(listener, settings, &route.role),
            Socket::Udp(port, backends) => Service::on_port(port, settings, &backends),
        };
        self.watchlist.add(&service.serving.shared.peers);
        service
    }

    fn settings(&self, route: &Route, endpoint: Endpoint) -> Settings {
        Settings {
            name: route.name.clone(),
            endpoint,
            protocol: route.protocol,
            limits: route.limits.clone(),
            disconnect_revoked: route.disconnect_revoked,
            budget: route.name.as_ref().map(|_| self.budget.clone()),
        }
    }
}

/// Drains a route that has been removed, and resets what is still open after `limit`.
async fn remove(service: Service, limit: Duration) {
    let shared = service.serving.shared.clone();
    let overdue = async {
        sleep(limit).await;
        // Again and again, for those who were still in their handshakes.
        let end = Instant::now() + 2 * shared.limits.connect_timeout;
        while Instant::now() < end {
            (shared.peers).dismiss_all("its route was removed, and --shutdown-timeout has passed");
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = service.drain() => info!(parent: &shared.span, "route removed"),
        () = overdue => {}
    }
}
