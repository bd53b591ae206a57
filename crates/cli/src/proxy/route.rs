//! The flags that describe one route.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use clap::ArgAction;
use weftls_proxy::{Address, Backend, Role, Route};

use super::access::{AllowArgs, VerifyArgs};
use super::daemon::LimitArgs;
use super::protocol::ProtocolArgs;
use super::tls::{AlpnArgs, PolicyArgs};
use crate::values::{boolean, check_quic, duration, keep_plaintext_local, target, usage};

#[derive(clap::Args)]
pub(super) struct ServerRoute {
    /// Where to accept TLS: HOST:PORT, unix:PATH or systemd:NAME
    #[arg(long, value_name = "ADDR")]
    listen: Address,
    /// The plaintext backend: HOST:PORT or unix:PATH; repeat it to spread connections over several
    #[arg(long, required = true, value_name = "ADDR", value_parser = target)]
    target: Vec<Address>,
    /// Allow a target that is not on loopback or a unix socket
    #[arg(long)]
    unsafe_target: bool,
    /// Tell the backend who the client is, in a PROXY protocol v2 header
    #[arg(long)]
    proxy_protocol: bool,
    /// Accept QUIC on this UDP port instead of TLS on TCP, from `weftls client --quic`
    #[arg(long)]
    quic: bool,
    #[command(flatten)]
    protocol: ProtocolArgs,
    #[command(flatten)]
    alpn: AlpnArgs,
    #[command(flatten)]
    access: AllowArgs,
    #[command(flatten)]
    forwarding: ForwardingArgs,
}

impl ServerRoute {
    pub(super) fn route(&self, policy: &PolicyArgs, limits: &LimitArgs) -> Result<Route> {
        check_quic(self.quic, &self.listen)?;
        let backends = each_target(&self.target, |target| {
            keep_plaintext_local("target", target, self.unsafe_target)?;
            Ok(Backend::new(target.clone()).proxy_protocol(self.proxy_protocol))
        })?;
        let role = match self.quic {
            true => Role::QuicServer(backends),
            false => Role::Server(backends),
        };
        let mut route = self.forwarding.route(&self.listen, role, limits);
        route.policy = self.access.apply(policy.policy());
        route.policy.alpn = self.alpn.protocols(self.quic)?;
        self.protocol.apply(route, self.quic, self.proxy_protocol)
    }

    /// Identifies this service, so that only a process with the same text can take over its port.
    pub(super) fn service(&self) -> String {
        // A TCP and a QUIC server can have the same port number, and be two services.
        let role = if self.quic { "quic-server" } else { "server" };
        service(role, &self.target)
    }

    /// The peers that the rules name exactly.
    pub(super) fn peers(&self) -> Vec<String> {
        self.access.names()
    }
}

#[derive(clap::Args)]
pub(super) struct ClientRoute {
    /// Where to accept plaintext: HOST:PORT, unix:PATH or systemd:NAME
    #[arg(long, value_name = "ADDR")]
    listen: Address,
    /// The TLS server: HOST:PORT or unix:PATH; repeat it to spread connections over several
    #[arg(long, required = true, value_name = "ADDR", value_parser = target)]
    target: Vec<Address>,
    /// Allow listening on an address that is not loopback or a unix socket
    #[arg(long)]
    unsafe_listen: bool,
    /// Carry each connection as a QUIC stream, to `weftls server --quic`
    #[arg(long)]
    quic: bool,
    #[command(flatten)]
    protocol: ProtocolArgs,
    #[command(flatten)]
    alpn: AlpnArgs,
    #[command(flatten)]
    verify: VerifyArgs,
    #[command(flatten)]
    forwarding: ForwardingArgs,
}

impl ClientRoute {
    pub(super) fn route(&self, policy: &PolicyArgs, limits: &LimitArgs) -> Result<Route> {
        if !matches!(self.listen, Address::Systemd(_)) {
            keep_plaintext_local("listen", &self.listen, self.unsafe_listen)?;
        }
        let servers = each_target(&self.target, |target| {
            check_quic(self.quic, target)?;
            Ok(self.verify.upstream(target)?.quic(self.quic))
        })?;
        let role = match self.unsafe_listen {
            true => Role::ExposedClient(servers),
            false => Role::Client(servers),
        };
        let mut route = self.forwarding.route(&self.listen, role, limits);
        route.policy = self.verify.apply(policy.policy());
        route.policy.alpn = self.alpn.protocols(self.quic)?;
        self.protocol.apply(route, self.quic, false)
    }

    /// As [`ServerRoute::service`].
    pub(super) fn service(&self) -> String {
        service("client", &self.target)
    }

    /// The names that the servers are expected to have.
    pub(super) fn peers(&self) -> Vec<String> {
        let names = self
            .target
            .iter()
            .flat_map(|target| self.verify.names(target));
        BTreeSet::from_iter(names).into_iter().collect()
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct ForwardingArgs {
    /// How long a half-closed connection may stay silent
    #[arg(long, default_value = "60s", value_name = "TIME", value_parser = duration)]
    close_timeout: Duration,
    /// Pass on a TCP FIN between TLS records as a half-close, though it has no close_notify
    #[arg(long)]
    allow_unclean_close: bool,
    /// Reset each connection at this age; 0 is never
    #[arg(long, default_value = "0", value_name = "TIME", value_parser = duration)]
    max_conn_lifetime: Duration,
    /// Send a keep-alive when the encrypted side has been idle this long [default: 60s, or 10s with --quic]
    #[arg(long, value_name = "TIME", value_parser = keep_alive)]
    keep_alive: Option<Duration>,
    /// After a reload, reset the connections of peers that are revoked or have lost their rule
    #[arg(long, default_value_t = true, default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_name = "BOOL", value_parser = boolean)]
    disconnect_revoked: bool,
}

impl ForwardingArgs {
    fn route(&self, listen: &Address, role: Role, limits: &LimitArgs) -> Route {
        let limits = limits
            .limits()
            .keep_alive(self.keep_alive)
            .close_timeout(self.close_timeout)
            .allow_unclean_close(self.allow_unclean_close);
        let mut route = Route::new(listen.clone(), role);
        route.disconnect_revoked = self.disconnect_revoked;
        route.limits = match self.max_conn_lifetime {
            Duration::ZERO => limits,
            lifetime => limits.max_lifetime(lifetime),
        };
        route
    }
}

/// Linux counts it in seconds, up to 32,767.
fn keep_alive(text: &str) -> Result<Duration> {
    let time = duration(text)?;
    anyhow::ensure!(
        (1..=9 * 3600).contains(&time.as_secs()),
        "it must be from 1s to 9h"
    );
    Ok(time)
}

/// Calls `make` once for each distinct target.
fn each_target<T>(targets: &[Address], make: impl Fn(&Address) -> Result<T>) -> Result<Vec<T>> {
    if targets.len() > MAX_TARGETS {
        return Err(usage(format!(
            "--target may be given at most {MAX_TARGETS} times"
        )));
    }
    let is_first = |(place, target): &(usize, &Address)| !targets[..*place].contains(target);
    let distinct = targets.iter().enumerate().filter(is_first);
    distinct.map(|(_, target)| make(target)).collect()
}

fn service(role: &str, targets: &[Address]) -> String {
    let mut targets: Vec<_> = targets.iter().map(Address::to_string).collect();
    targets.sort();
    targets.dedup();
    format!("{role} {}", targets.join(" "))
}

/// Bounded because each new connection compares all of a route's targets.
const MAX_TARGETS: usize = 256;
