//! `weftls server` and `weftls client`, and the parts that every long-running command shares.

use anyhow::Result;
use weftls_pki::Usage;
use weftls_proxy::Route;

use self::daemon::DaemonArgs;
pub(crate) use self::file::RunArgs;
use self::keydist::KeydistArgs;
use self::route::{ClientRoute, ServerRoute};
use self::tls::TlsArgs;

pub(crate) mod access;
pub(crate) mod daemon;
mod file;
pub(crate) mod keydist;
mod protocol;
mod route;
pub(crate) mod tls;

#[derive(clap::Args)]
pub(crate) struct ServerArgs {
    #[command(flatten)]
    route: ServerRoute,
    #[command(flatten)]
    common: CommonArgs,
}

impl ServerArgs {
    pub(crate) fn run(self) -> Result<()> {
        let CommonArgs { tls, daemon, .. } = &self.common;
        let route = self.route.route(&tls.policy, &daemon.limits)?;
        let service = self.route.service();
        self.common
            .run(route, Usage::Server, self.route.peers(), service)
    }
}

#[derive(clap::Args)]
pub(crate) struct ClientArgs {
    #[command(flatten)]
    route: ClientRoute,
    #[command(flatten)]
    common: CommonArgs,
}

impl ClientArgs {
    pub(crate) fn run(self) -> Result<()> {
        let CommonArgs { tls, daemon, .. } = &self.common;
        let route = self.route.route(&tls.policy, &daemon.limits)?;
        let service = self.route.service();
        self.common
            .run(route, Usage::Client, self.route.peers(), service)
    }
}

#[derive(clap::Args)]
struct CommonArgs {
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    keydist: KeydistArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

impl CommonArgs {
    /// Runs a process with one route, whose peers are expected to be `peers`.
    fn run(&self, route: Route, usage: Usage, peers: Vec<String>, service: String) -> Result<()> {
        let configure = || {
            let identified = !route.policy.anonymous;
            if let Some(warning) = self.tls.credentials.unused_certificate(identified) {
                tracing::warn!("{warning}");
            }
            let mut config = self.tls.config(identified.then_some(usage))?;
            config.routes.push(route);
            config.service = Some(service);
            Ok(config)
        };
        (self.daemon).run(configure, async |supervisor| {
            self.keydist.attach_to(supervisor, peers)
        })
    }
}
