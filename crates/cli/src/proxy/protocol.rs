//! `--protocol`, and the flags that only an HTTP route has a use for.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use weftls_proxy::{Protocol, Route};

use crate::values::{duration, timeout, usage};

#[derive(clap::Args)]
pub(super) struct ProtocolArgs {
    /// What the route carries
    #[arg(long, default_value = "tcp", ignore_case = true)]
    protocol: Name,
    /// With --protocol http, how long to wait for a caller's next request
    #[arg(long, help_heading = "Limits", default_value = "75s", value_name = "TIME", value_parser = timeout)]
    idle_timeout: Duration,
    /// With --protocol http, how long to wait for a response to begin, except in gRPC; 0 is for ever
    #[arg(long, help_heading = "Limits", default_value = "60s", value_name = "TIME", value_parser = duration)]
    response_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Name {
    /// Any bytes, with a target for each connection
    Tcp,
    /// HTTP/1.1, HTTP/2 and gRPC, with a target for each request; a server tells its backend who called
    Http,
}

impl ProtocolArgs {
    pub(super) fn apply(
        &self,
        mut route: Route,
        quic: bool,
        proxy_protocol: bool,
    ) -> Result<Route> {
        if self.protocol == Name::Tcp {
            return Ok(route);
        }
        route.protocol = http()?;
        let conflict = if quic {
            "--quic: its connections are kept and shared without a tunnel"
        } else if proxy_protocol {
            "--proxy-protocol: X-Forwarded-Client-Cert tells the backend who called"
        } else if !route.policy.alpn.is_empty() {
            "--alpn: it offers h2 and http/1.1 by itself"
        } else {
            let response_timeout = Some(self.response_timeout).filter(|time| !time.is_zero());
            route.limits =
                (route.limits.idle_timeout(self.idle_timeout)).response_timeout(response_timeout);
            return Ok(route);
        };
        Err(usage(format!(
            "--protocol http does not go with {conflict}"
        )))
    }
}

#[cfg(feature = "http")]
fn http() -> Result<Protocol> {
    Ok(Protocol::Http)
}

#[cfg(not(feature = "http"))]
fn http() -> Result<Protocol> {
    Err(usage(
        "HTTP routes were left out of this build: build it with `--features http`",
    ))
}
