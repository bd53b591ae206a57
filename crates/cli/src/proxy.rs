//! `weftls server` and `weftls client`, and the parts that every long-running command shares.

use std::fmt::Display;
use std::time::Duration;

use clap::error::ErrorKind;
use weftls_pki::Usage;
use weftls_proxy::{Address, Backend, Limits, Listener, Service};

use self::access::{AllowArgs, VerifyArgs};
use self::daemon::DaemonArgs;
use self::tls::{AlpnArgs, TlsArgs};
use crate::keydist::KeydistArgs;

pub(crate) mod access;
pub(crate) mod daemon;
pub(crate) mod logging;
mod systemd;
pub(crate) mod tls;

#[derive(clap::Args)]
pub(crate) struct ServerArgs {
    /// Where to accept TLS: HOST:PORT, unix:PATH or systemd:NAME
    #[arg(long, value_name = "ADDR")]
    listen: Address,
    /// The plaintext backend: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", value_parser = target)]
    target: Address,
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
    access: AllowArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    alpn: AlpnArgs,
    #[command(flatten)]
    keydist: KeydistArgs,
    #[command(flatten)]
    forwarding: ForwardingArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

impl ServerArgs {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        keep_plaintext_local("target", &self.target, self.unsafe_target)?;
        let files = self.tls.files(true)?.presented_as(Usage::Server);
        let backend = Backend::new(self.target).proxy_protocol(self.proxy_protocol);
        check_quic(self.quic, &self.listen)?;
        self.alpn.check(self.quic)?;
        self.daemon.run_unbound(
            || self.tls.load(files, |builder| self.access.apply(builder)),
            async |endpoint, limits| {
                let (listen, limits) = (&self.listen, self.forwarding.apply(limits));
                let keydist = self.keydist.attach(&endpoint, self.access.names())?;
                let endpoint = self.alpn.apply(&endpoint);
                let service = match self.quic {
                    true => Service::quic_server(listen, endpoint, backend, limits).await?,
                    false => {
                        Service::server(Listener::bind(listen).await?, endpoint, backend, limits)
                    }
                };
                Ok((service, keydist))
            },
        )
    }
}

#[derive(clap::Args)]
pub(crate) struct ClientArgs {
    /// Where to accept plaintext: HOST:PORT, unix:PATH or systemd:NAME
    #[arg(long, value_name = "ADDR")]
    listen: Address,
    /// The TLS server: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", value_parser = target)]
    target: Address,
    /// Allow listening on an address that is not loopback or a unix socket
    #[arg(long)]
    unsafe_listen: bool,
    /// Carry each connection as a QUIC stream, to `weftls server --quic`
    #[arg(long)]
    quic: bool,
    #[command(flatten)]
    verify: VerifyArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    alpn: AlpnArgs,
    #[command(flatten)]
    keydist: KeydistArgs,
    #[command(flatten)]
    forwarding: ForwardingArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

impl ClientArgs {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        if !matches!(self.listen, Address::Systemd(_)) {
            keep_plaintext_local("listen", &self.listen, self.unsafe_listen)?;
        }
        let identified = self.verify.presents_certificate();
        let files = self.tls.files(identified)?.presented_as(Usage::Client);
        check_quic(self.quic, &self.target)?;
        self.alpn.check(self.quic)?;
        let upstream = self.verify.upstream(&self.target)?.quic(self.quic);
        self.daemon.run(
            &self.listen,
            || {
                if let Some(warning) = self.tls.unused_certificate(identified) {
                    tracing::warn!("{warning}");
                }
                self.tls.load(files, |builder| self.verify.apply(builder))
            },
            async |listener, endpoint, limits| {
                // Only now is it known where systemd's socket, or `localhost`, really is.
                keep_plaintext_local("listen", listener.address(), self.unsafe_listen)?;
                let limits = self.forwarding.apply(limits);
                let keydist = self
                    .keydist
                    .attach(&endpoint, self.verify.names(&self.target))?;
                Ok((
                    Service::client(listener, self.alpn.apply(&endpoint), upstream, limits),
                    keydist,
                ))
            },
        )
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
}

impl ForwardingArgs {
    fn apply(&self, limits: Limits) -> Limits {
        let limits = limits
            .close_timeout(self.close_timeout)
            .allow_unclean_close(self.allow_unclean_close);
        match self.max_conn_lifetime {
            Duration::ZERO => limits,
            lifetime => limits.max_lifetime(lifetime),
        }
    }
}

/// Parses an address that can be dialled.
pub(crate) fn target(text: &str) -> anyhow::Result<Address> {
    match text.parse()? {
        Address::Systemd(_) => anyhow::bail!("a systemd socket can only be listened on"),
        address => Ok(address),
    }
}

/// Parses a time such as `90s` or `1h30m`.
pub(crate) fn duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!(duration <= TEN_YEARS, "that is over ten years");
    Ok(duration)
}

/// Parses a time that cannot be zero.
pub(crate) fn timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = duration(text)?;
    anyhow::ensure!(!timeout.is_zero(), "nothing finishes in no time");
    Ok(timeout)
}

/// An error that ends the process with status 2.
pub(crate) fn usage(message: impl Display) -> anyhow::Error {
    clap::Error::raw(ErrorKind::ValueValidation, format!("{message}\n")).into()
}

/// Refuses `--quic` with an address that has no UDP port.
pub(crate) fn check_quic(quic: bool, address: &Address) -> anyhow::Result<()> {
    match quic && address.host().is_none() {
        true => Err(usage(format!("--quic needs HOST:PORT, not {address}"))),
        false => Ok(()),
    }
}

fn keep_plaintext_local(flag: &str, address: &Address, waived: bool) -> anyhow::Result<()> {
    match waived || address.is_local() {
        true => Ok(()),
        false => Err(usage(format!(
            "--{flag} {address} would put plaintext on the network: \
             use loopback or a unix socket, or pass --unsafe-{flag}"
        ))),
    }
}

const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
