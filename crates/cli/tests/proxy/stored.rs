//! What earlier releases have stored opens whole. `tests/fixtures` says how it was made.

use std::env;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use crate::support::{Process, Proxy, Site, assert_contains};

#[test]
fn a_fleet_of_0_1_1_carries_on() {
    carries_on(&stored("0.1.1"), "");
}

#[test]
#[ignore = "needs the database that WEFTLS_POSTGRES names"]
fn a_fleet_of_0_1_1_carries_on_in_postgresql() {
    let (site, url) = (stored("0.1.1"), env::var("WEFTLS_POSTGRES").unwrap());
    let url = format!("{url}_0_1_1");
    let sql = |url: &str, statement: &str| {
        let mut psql = site.command(env::var("WEFTLS_PSQL").unwrap(), url);
        psql.args(["-c", statement]);
        Process::spawn(psql).finish().success();
    };
    let (server, database) = url.rsplit_once('/').unwrap();
    sql(
        &format!("{server}/postgres"),
        &format!("CREATE DATABASE {database}"),
    );
    sql(
        &url,
        "CREATE TABLE weftls_ca (ca text, folder text, name text, contents bytea NOT NULL, \
         PRIMARY KEY (ca, folder, name))",
    );
    sql(&url, r"\copy weftls_ca FROM postgres/weftls_ca.tsv");
    site.write("ca/moved", site.read("postgres/moved"));
    carries_on(&site, &format!("--store {url}"));
}

fn carries_on(site: &Site, store: &str) {
    let ca = |command: &str| {
        site.run(&format!("ca {command} --dir ca {store}"))
            .success()
    };
    let state = |listing: &str, name: &str| {
        let line = listing.lines().find(|line| line.ends_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().to_owned()
    };
    let (records, tokens) = (ca("list"), ca("tokens"));
    assert_eq!(
        ["=billing", "=stolen", "=orders", "=lost"].map(|name| state(&records, name)),
        ["valid", "revoked", "valid", "valid"]
    );
    assert_eq!(
        ["=unused", "=withdrawn", "=orders"].map(|name| state(&tokens, name)),
        ["valid", "withdrawn", "spent"]
    );
    assert_contains(&ca("bar"), &["\"stolen\"", "spiffe://shop.example/barred"]);

    let service = site.start(&format!("ca serve --dir ca {store}"));
    let enroll = |flags: &str| site.run(&format!("enroll --ca {} {flags}", service.address));
    let refused = |flags: &str, cause: &str| {
        let finished = enroll(flags);
        assert_eq!(finished.code, Some(1), "{finished:?}");
        assert_contains(&finished.stderr, &[cause]);
    };
    let inspect = |name: &str| site.run(&format!("inspect {name}/tls.crt")).success();

    // These know only the first root and the first intermediate, and follow the links from there.
    enroll("--identity new --token-file tokens/unused").success();
    assert_contains(&inspect("new"), &["CN=unused", "CN=issuer-3"]);
    enroll("--identity billing --force --exec >told").success();
    assert_contains(&inspect("billing"), &["CN=billing", "CN=issuer-3"]);
    assert!(site.path("told").exists());
    // The key on disk gets the certificate that was issued for it.
    enroll("--identity lost --token-file tokens/lost").success();
    assert_contains(&inspect("lost"), &["5065454EB944B4B61259178AB82891A2"]);

    refused("--identity a --token-file tokens/withdrawn", "withdrawn");
    refused("--identity b --token-file tokens/orders", "spent");
    refused("--identity stolen --force", "revoked");

    enroll("--identity orders").success();
    let _backend = UnixListener::bind(site.path("backend.sock")).unwrap();
    let _routes = Proxy::start(site.weftls("run --config routes.toml"));
    let probe = |name: &str| {
        let keys = format!("--cert {name}/tls.crt --key {name}/tls.key --cacert orders/ca.crt");
        site.run(&format!(
            "probe unix:orders.sock --override-server-name orders {keys}"
        ))
    };
    probe("billing").success();
    assert_contains(&probe("stolen").failure(), &["revoked"]);
}

#[test]
fn a_command_that_0_1_1_had_run_is_not_run_again() {
    let site = stored("0.1.1");
    // Nothing answers there, so the directory does not change.
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
    let line = format!(
        "enroll --ca {} --identity billing --exec >told",
        closed.unwrap()
    );
    let finished = site.run(&line);
    assert_contains(&finished.stderr, &["refused"]);
    assert!(!site.path("told").exists());
}

fn stored(release: &str) -> Site {
    let site = Site::new();
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    let mut copy = site.command("cp", "-RP");
    copy.args([&format!("{fixtures}/{release}/."), "."]);
    Process::spawn(copy).finish().success();
    site
}
