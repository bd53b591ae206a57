//! The provider inside real programs. `.ci/steps/37-openssl.sh` installs them and runs these.
//!
//! How each side signed is read from the handshake's own messages, by `s_client` or by the C program
//! in `host`. The provider's log is believed only about what the wire cannot show.

#![cfg(target_os = "linux")]

mod configuration;
mod libssl;
mod operators;
mod servers;
mod site;
mod unmodified;
mod with_weftls;

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::Value;

use site::{Process, Site, free_port};

/// Runs a command with its clock half an hour ahead.
const AHEAD: &str = "env FAKETIME_DONT_FAKE_MONOTONIC=1 faketime -m -f +30m";

/// The same, ten minutes behind.
const BEHIND: &str = "env FAKETIME_DONT_FAKE_MONOTONIC=1 faketime -m -f -10m";

/// The folder of programs, or the file, that this variable names.
fn tool(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}"));
    std::path::absolute(path).unwrap()
}

/// A site on the OpenSSL of the applications, with a client and a server.
fn site() -> Site {
    site_on("WEFTLS_PEERS")
}

fn site_on(programs: &str) -> Site {
    let site = Site::new(
        &tool("WEFTLS_MODULE"),
        &tool("WEFTLS_BINARY"),
        &tool(programs),
    );
    site.issue("client", "");
    site.issue("server", "");
    // `eager` signs with Looma from the first handshake.
    site.configure("eager", "--looma-after 0 --log log");
    site.configure("default", "");
    site
}

/// Starts `host`, to take one connection on the port that is returned.
fn serve(site: &Site, configuration: &str, protocol: &str) -> (Process, u16) {
    let mut server = site.start(configuration, &format!("host serve server {protocol}"));
    let port = server.wait_for(|it| {
        it.output()
            .lines()
            .find_map(|it| it.strip_prefix("port ")?.parse().ok())
    });
    (server, port)
}

/// Has `host` make one connection, and returns its report.
#[track_caller]
fn connect(site: &Site, configuration: &str, port: u16, protocol: &str) -> Value {
    let mut client = site.start(
        configuration,
        &format!("host connect client {port} {protocol}"),
    );
    client.success();
    client.reports().remove(0)
}

/// How the client and the server signed.
fn signatures(report: &Value) -> [&str; 2] {
    ["client", "server"].map(|side| report[side].as_str().unwrap())
}

fn assert_nothing_repeats(reports: &[Value]) {
    let mut seen = HashSet::new();
    let fields = reports.iter().flat_map(|it| it.as_object().unwrap());
    for (name, value) in fields.filter(|(name, _)| name.contains("_key") || name.contains("_share"))
    {
        assert!(seen.insert(value.as_str()), "{name} {value} was used twice");
    }
    assert!(seen.len() > 4 * reports.len());
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
