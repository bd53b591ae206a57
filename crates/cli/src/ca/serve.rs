//! `weftls ca serve`.

use std::cell::OnceCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::warn;
use weftls::{Group, Looma, Require};
use weftls_ca::CaDirectory;
use weftls_ca::server::{Server, Settings};
use weftls_pki::{Algorithm, Request, Usage};
use weftls_proxy::{Address, Config, CredentialFiles, Service};

use self::kubernetes::KubernetesArgs;
use super::options::{Dir, lifetime};
use crate::proxy::daemon::DaemonArgs;
use crate::values::duration;

mod kubernetes;

#[derive(clap::Args)]
// A handshake with certificates on both sides takes 20 s at 10 kbit/s.
#[command(mut_arg("connect_timeout", |arg| arg.default_value("2m")))]
pub(super) struct Serve {
    #[command(flatten)]
    dir: Dir,
    /// Where to accept TLS: HOST:PORT, unix:PATH or systemd:NAME
    #[arg(long, value_name = "ADDR")]
    listen: Address,
    /// A DNS name by which clients reach it (repeatable) [default: localhost and the --listen host]
    #[arg(long, value_name = "NAME")]
    dns: Vec<String>,
    /// An IP address by which clients reach it (repeatable)
    #[arg(long, value_name = "ADDRESS")]
    ip: Vec<IpAddr>,
    /// How long the certificates that it issues last
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = lifetime)]
    valid_for: Duration,
    /// Let a certificate renew for this long after it has expired
    #[arg(long, default_value = "0", value_name = "DURATION", value_parser = duration)]
    renew_after_expiry: Duration,
    /// Also renew the certificates that `ca issue` and `ca sign` have made
    #[arg(long)]
    renew_unenrolled: bool,
    /// Also hand out the revocation lists in this file, such as the root's (repeatable)
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// What must be post-quantum: nothing (any), the key exchange (pq-kex), or the keys that it certifies too (pq) [default: pq-kex, or any for a classical CA]
    #[arg(long, value_name = "LEVEL")]
    require: Option<Require>,
    /// Key exchange groups, in order of preference [default: X25519MLKEM768 first]
    #[arg(long, value_delimiter = ',', value_name = "G,...")]
    groups: Vec<Group>,
    #[command(flatten)]
    kubernetes: KubernetesArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

impl Serve {
    pub(super) fn run(self) -> Result<()> {
        let server = OnceCell::new();
        // The CA's key is read only once core dumps are off.
        let configure = || {
            let mut options = self.dir.options()?;
            options.notes = Some(|note| warn!(note, "check the CA's records"));
            let ca = self.dir.open_with(options)?;
            let require = self.require(&ca);
            let started = Server::new(ca, self.settings(require)?)?;
            let own = server.get_or_init(|| (started, require)).0.credentials();
            let mut config =
                Config::new(CredentialFiles::of_source(own).presented_as(Usage::Server));
            config.service = Some(format!(
                "ca {}",
                std::path::absolute(&self.dir.dir)?.display()
            ));
            config.signing.looma = Some(Looma::Off);
            config.policy.require = require;
            config.policy.groups.clone_from(&self.groups);
            Ok(config)
        };
        self.daemon.run(configure, async |supervisor| {
            let (server, require) = server.get().context("the CA is not open")?;
            let listener = supervisor.bind(&self.listen).await?;
            let mut tls = supervisor.endpoint().view().require(*require);
            if !self.groups.is_empty() {
                tls = tls.groups(self.groups.clone());
            }
            let limits = self
                .daemon
                .limits
                .limits()
                .without_targets()
                .keep_alive(Some(KEEP_ALIVE));
            let (endpoint, reception) =
                (Server::endpoint(tls)?, server.start(limits.max_lasting()));
            let serve =
                move |stream, info, source, slot| reception.serve(stream, &info, source, slot);
            supervisor.add(Service::public(listener, endpoint, limits, serve));
            let [watched, own, draining] = [server; 3].map(Server::clone);
            server.register(supervisor.status().registry());
            supervisor.status().backend_fault(move || watched.fault());
            supervisor.status().own_fault(move || own.own_fault());
            supervisor.on_drain(move || draining.drain());
            Ok(())
        })
    }

    /// Tokens are secrets, so the key exchange is post-quantum by default. A CA with a classical key
    /// is the exception, because its clients may have nothing post-quantum.
    fn require(&self, ca: &CaDirectory) -> Require {
        let is_post_quantum = ca.certificate().algorithm().is_post_quantum();
        (self.require).unwrap_or(if is_post_quantum {
            Require::PqKex
        } else {
            Require::Any
        })
    }

    fn settings(&self, require: Require) -> Result<Settings> {
        let mut settings = Settings::new(self.names());
        settings.terms.lifetime = self.valid_for;
        settings.terms.grace = self.renew_after_expiry;
        settings.terms.renew_unenrolled = self.renew_unenrolled;
        if require == Require::Pq {
            settings.terms.allowed = Algorithm::is_post_quantum;
        }
        settings.crls.clone_from(&self.crl);
        settings.kubernetes = self.kubernetes.cluster(self.own_hosts().0)?;
        Ok(settings)
    }

    /// The DNS names and the IP addresses in the service's own certificate.
    fn own_hosts(&self) -> (Vec<String>, Vec<IpAddr>) {
        let (mut dns, mut ips) = (self.dns.clone(), self.ip.clone());
        if dns.is_empty() && ips.is_empty() {
            dns.push("localhost".into());
            ips.extend([
                IpAddr::from(Ipv4Addr::LOCALHOST),
                Ipv6Addr::LOCALHOST.into(),
            ]);
            match &self.listen {
                Address::Ip(address) if !address.ip().is_unspecified() => ips.push(address.ip()),
                Address::Name(host, _) => dns.push(host.clone()),
                _ => {}
            }
        }
        (dns, ips)
    }

    fn names(&self) -> Request {
        let (dns, ips) = self.own_hosts();
        let request = Request::new("weftls CA service").common_name_only();
        (ips.into_iter()).fold(dns.into_iter().fold(request, Request::dns), Request::ip)
    }
}

/// Longer than any wait, because the usual probes would take more bytes than all else together.
const KEEP_ALIVE: Duration = Duration::from_secs(10 * 60);
