//! Gets a set of routes ready without touching those that run, so that all apply or none does.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path;

use tracing::warn;
use weftls::Endpoint;

use super::error::RunError;
use crate::address::Address;
use crate::config::{Config, MAX_ROUTES, Role, Route};
use crate::handover::Handover;
use crate::lint;
use crate::listener::{BindError, Listener, Reserved};
use crate::quic::port::Port;
use crate::server::Backend;
use crate::shared::Kind;

/// The routes to be, and how each comes about. `L` is a stream listener, reserved or open.
pub(super) struct Plan<L = Listener>(pub(super) Vec<(Route, Step<L>)>);

/// A number is the place of the running route whose listener is kept.
pub(super) enum Step<L = Listener> {
    Keep(usize),
    Update(usize, Endpoint),
    Add(Socket<L>, Endpoint),
}

pub(super) enum Socket<L = Listener> {
    Stream(L),
    Udp(Port, Vec<Backend>),
}

impl Socket<Reserved> {
    fn address(&self) -> Address {
        match self {
            Self::Stream(reserved) => reserved.address().clone(),
            Self::Udp(port, _) => port.local.into(),
        }
    }
}

impl Plan<Reserved> {
    /// Builds the policies and reserves the addresses that `running` does not have yet.
    pub(super) async fn new(
        config: &Config,
        running: &[(&Route, &Address)],
        keys: &Endpoint,
        handover: &Handover,
    ) -> Result<Self, RunError> {
        check_addresses(config)?;
        let kept = match_listeners(&config.routes, running);
        let stays = HashSet::<&usize>::from_iter(kept.iter().flatten());
        let leaving = (running.iter().enumerate()).filter(|(place, _)| !stays.contains(place));
        // Not over UDP, where the new socket would take the packets of the old one's tunnels.
        let leaving = leaving.filter(|(_, (route, _))| !is_udp(route));
        let vacated: Vec<_> = leaving.map(|(_, (_, address))| plain(address)).collect();

        let (mut steps, mut actual) = (Vec::new(), Vec::new());
        for (route, kept) in config.routes.iter().zip(&kept) {
            let step = async {
                let build = || route.endpoint(keys);
                let is_unchanged = kept.is_some_and(|place| route.is_same(running[place].0));
                if !is_unchanged && let Some(flaw) = lint::flaw(route, &config.credentials) {
                    warn!(route = route.name, "{flaw}");
                }
                let (step, address) = match *kept {
                    Some(place) if is_unchanged => (Step::Keep(place), running[place].1.clone()),
                    Some(place) => (Step::Update(place, build()?), running[place].1.clone()),
                    None => {
                        // As when a route moves from 127.0.0.1 to 0.0.0.0, and is in its own way.
                        let is_ours = vacated.iter().any(|old| {
                            old.port() == route.listen.port() && overlap(old, &plain(&route.listen))
                        });
                        let handover = Handover {
                            forced: handover.forced || is_ours && !is_udp(route),
                            ..handover.clone()
                        };
                        let endpoint = build()?;
                        let socket = reserve(route, &handover).await?;
                        let address = socket.address();
                        (Step::Add(socket, endpoint), address)
                    }
                };
                // Only now is it known where systemd's socket, or `localhost`, really is.
                match matches!(route.role, Role::Client(_)) && !address.is_local() {
                    true => Err(RunError::Exposed(address)),
                    false => Ok((step, address)),
                }
            };
            let (step, address) = step.await.map_err(|error| error.of(route))?;
            steps.push((route.clone(), step));
            actual.push((route, address));
        }
        check_distinct(actual, config.status.as_ref())?;
        Ok(Self(steps))
    }

    /// Where a lone route without a name is about to listen.
    pub(super) fn unnamed_address(&self) -> Option<Address> {
        match &self.0[..] {
            [(Route { name: None, .. }, Step::Add(socket, _))] => Some(socket.address()),
            _ => None,
        }
    }

    /// Starts to take connections on the new addresses.
    pub(super) fn open(self) -> Result<Plan, BindError> {
        let open = |(route, step): (Route, Step<Reserved>)| {
            let step = match step {
                Step::Keep(place) => Step::Keep(place),
                Step::Update(place, endpoint) => Step::Update(place, endpoint),
                Step::Add(Socket::Stream(it), endpoint) => {
                    Step::Add(Socket::Stream(it.open()?), endpoint)
                }
                Step::Add(Socket::Udp(it, to), endpoint) => {
                    Step::Add(Socket::Udp(it, to), endpoint)
                }
            };
            Ok((route, step))
        };
        self.0
            .into_iter()
            .map(open)
            .collect::<Result<_, _>>()
            .map(Plan)
    }
}

/// Fails if there are too many routes, or two have one name or one address.
pub(super) fn check_addresses(config: &Config) -> Result<(), RunError> {
    let mut names = HashSet::new();
    for (count, route) in config.routes.iter().enumerate() {
        let cause = match &route.name {
            _ if count == MAX_ROUTES => format!("a process may have at most {MAX_ROUTES} routes"),
            None if config.routes.len() > 1 => "each of several routes needs a name".into(),
            name if !names.insert((route.role.kind().role(), name)) => {
                "another route has this name".into()
            }
            _ => continue,
        };
        return Err(RunError::Invalid(cause).of(route));
    }
    let listens = config
        .routes
        .iter()
        .map(|route| (route, route.listen.clone()));
    check_distinct(listens.collect(), config.status.as_ref())
}

/// The kernel would not object, since a process may share its ports with its successor.
fn check_distinct(
    listens: Vec<(&Route, Address)>,
    status: Option<&Address>,
) -> Result<(), RunError> {
    let mut taken = HashMap::<_, Vec<(Address, Option<&Route>)>>::new();
    if let Some(status) = status {
        taken.insert((false, status.port()), vec![(plain(status), None)]);
    }
    for (route, address) in listens {
        let rivals = taken.entry((is_udp(route), address.port())).or_default();
        let own = plain(&address);
        if let Some((_, rival)) = rivals.iter().find(|(other, _)| overlap(&own, other)) {
            let rival = rival.map_or("the status port".into(), Route::title);
            let cause = format!("cannot listen on {address}: it is in use by {rival}");
            return Err(RunError::Invalid(cause).of(route));
        }
        rivals.push((own, Some(route)));
    }
    Ok(())
}

/// One spelling for each address, as far as that needs no lookup.
fn plain(address: &Address) -> Address {
    match address {
        Address::Name(_, port) if address.is_local() => {
            SocketAddr::from((Ipv4Addr::LOCALHOST, *port)).into()
        }
        Address::Unix(path) => Address::Unix(path::absolute(path).unwrap_or(path.clone())),
        _ => address.clone(),
    }
}

/// For two addresses with the same port.
fn overlap(first: &Address, second: &Address) -> bool {
    // `[::]` takes IPv4 as well.
    let covers = |all: &SocketAddr, one: &SocketAddr| {
        all.ip().is_unspecified() && (all.is_ipv6() || one.is_ipv4())
    };
    match (first, second) {
        _ if first.port() == Some(0) => false,
        (Address::Ip(a), Address::Ip(b)) => a == b || covers(a, b) || covers(b, a),
        _ => first == second,
    }
}

/// For each route, the running one on the same address, whose listener it keeps. So a route that
/// is renamed, or swaps ports with another, refuses nobody.
fn match_listeners(routes: &[Route], running: &[(&Route, &Address)]) -> Vec<Option<usize>> {
    let key = |route: &Route| {
        // "Any port" is a different one for each route.
        let title = (route.listen.port() == Some(0)).then(|| route.title());
        (is_udp(route), plain(&route.listen).to_string(), title)
    };
    let places = running.iter().enumerate();
    let mut places = HashMap::<_, _>::from_iter(places.map(|(place, (it, _))| (key(it), place)));
    routes
        .iter()
        .map(|route| places.remove(&key(route)))
        .collect()
}

async fn reserve(route: &Route, handover: &Handover) -> Result<Socket<Reserved>, BindError> {
    Ok(match &route.role {
        Role::QuicServer(backends) => {
            Socket::Udp(Port::bind(&route.listen, handover).await?, backends.clone())
        }
        _ => Socket::Stream(Reserved::new(&route.listen, handover).await?),
    })
}

fn is_udp(route: &Route) -> bool {
    route.role.kind() == Kind::QuicServer
}
