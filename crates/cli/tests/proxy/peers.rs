//! Other TLS implementations, as clients and as servers.
//!
//! `WEFTLS_PEERS` names the folder with OpenSSL 3.5 or later and the curl and nginx built on it.
//! The classical peers are Debian 12's own.

use std::path::PathBuf;

use crate::support::*;

mod applications;
mod classical;
mod half_close;
mod http;
mod post_quantum;

/// Hybrid mode adds an entry to `certificate_authorities`, which every peer has to tolerate.
const MODES: [&str; 2] = ["--looma dual", "--looma hybrid"];

fn peer(program: &str) -> PathBuf {
    let folder = std::env::var_os("WEFTLS_PEERS").expect("WEFTLS_PEERS is set");
    PathBuf::from(folder).join(program)
}

fn script(site: &Site, program: &str, name: &str, line: &str) -> Process {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proxy/peers");
    let mut command = site.command(peer(program), "");
    // Python would otherwise leave its cache of `grpc_ends` among the sources.
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command.arg(format!("{folder}/{name}"));
    command.args(line.split(' '));
    Process::spawn(command)
}

fn go() -> PathBuf {
    std::env::var_os("WEFTLS_GO")
        .expect("WEFTLS_GO is set")
        .into()
}

#[track_caller]
fn openssl(site: &Site, line: &str) -> String {
    let command = site.command(peer("openssl"), line);
    Process::spawn(command).finish().success()
}

/// Has OpenSSL make the root `NAME.crt`. `key` is its options for `genpkey -algorithm`.
fn openssl_root(site: &Site, name: &str, key: &str) {
    openssl(site, &format!("genpkey -algorithm {key} -out {name}.key"));
    let request = format!("req -x509 -key {name}.key -subj /CN={name} -out {name}.crt");
    let extensions = "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign";
    openssl(site, &format!("{request} {extensions}"));
}

/// Has OpenSSL make an identity in the folder `name`, under one of its roots.
fn openssl_issue(site: &Site, root: &str, name: &str, key: &str) {
    site.write(&format!("{name}/ca.crt"), site.read(&format!("{root}.crt")));
    openssl(
        site,
        &format!("genpkey -algorithm {key} -out {name}/tls.key"),
    );
    let request = format!(
        "req -x509 -key {name}/tls.key -subj /CN={name} -CA {root}.crt -CAkey {root}.key \
         -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:{name} \
         -out {name}/tls.crt"
    );
    openssl(site, &request);
}

/// Fetches a page from a server proxy, as the identity in `folder`.
fn curl(site: &Site, program: PathBuf, server: &Proxy, folder: &str) -> Finished {
    let (identity, address) = (identity(folder), &server.address);
    let line = format!("-q --noproxy * -sS {identity} https://{address}/");
    Process::spawn(site.command(program, &line)).finish()
}
