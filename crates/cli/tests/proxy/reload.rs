//! Credentials change under a running proxy, in the ways that deployments change them.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::symlink;

use rustix::process::Signal;
use serde_json::Value;
use weftls::pki::{Algorithm, Authority};

use crate::support::*;

#[test]
fn each_swap_of_a_kubernetes_secret_is_served() {
    let (site, backend) = (Site::new(), Backend::echo());
    let publish = |version: &str| {
        site.issue(&format!("secret/..{version}"), &named(version));
        symlink(format!("..{version}"), site.path("secret/..data_tmp")).unwrap();
        fs::rename(site.path("secret/..data_tmp"), site.path("secret/..data")).unwrap();
    };
    publish("v1");
    for file in ["tls.crt", "tls.key", "ca.crt"] {
        symlink(format!("..data/{file}"), site.path("secret").join(file)).unwrap();
    }
    let (target, identity) = (backend.address(), identity("secret"));
    let server = site.start(&format!(
        "server --target {target} {identity} --allow-all --timed-reload 50ms"
    ));

    for (old, new) in [("v1", "v2"), ("v2", "v3")] {
        assert_eq!(served(&site, &server), old);
        publish(new);
        fs::remove_dir_all(site.path(&format!("secret/..{old}"))).unwrap();
        eventually("the new certificate", || served(&site, &server) == new);
    }
    assert_eq!(server.metric(r#"reloads_total{result="ok"}"#), 2.0);
}

#[test]
fn the_old_pair_serves_until_the_new_key_follows_its_certificate() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "");
    let mut open = connect(&client.address);
    server.log("connection", "");

    site.issue("next", &named("next"));
    site.write("server/tls.crt", site.read("next/tls.crt"));
    server.reload();
    assert_eq!(served(&site, &server), "server");
    assert_contains(&reload_error(&server).unwrap(), &["server/tls.key"]);

    site.write("server/tls.key", site.read("next/tls.key"));
    eventually("the new certificate", || served(&site, &server) == "next");
    assert_eq!(server.metric(r#"handshakes_total{result="failed""#), 0.0);
    open.write_all(b"x").unwrap();
    open.read_exact(&mut [0]).unwrap();
}

#[test]
fn a_file_that_returns_is_picked_up_without_another_signal() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    let loaded = server.status().1["last_reload"].clone();

    site.issue("server", &named("next"));
    fs::remove_file(site.path("server/ca.crt")).unwrap();
    server.process.signal(Signal::USR1);
    server.log("cannot reload", "server/ca.crt");
    let (code, status) = server.status();
    assert_eq!((code, &status["last_reload"]), (200, &loaded));
    assert_contains(&reload_error(&server).unwrap(), &["server/ca.crt"]);
    assert_eq!(server.metric("reload_failing"), 1.0);
    assert_eq!(served(&site, &server), "server", "all files or none");

    site.write("server/ca.crt", site.read("client/ca.crt"));
    eventually("recovery", || reload_error(&server).is_none());
    assert_eq!(served(&site, &server), "next");
    assert_ne!(server.status().1["last_reload"], loaded);
}

#[test]
fn roots_rotate_from_a_through_both_to_b() {
    let (site, backend) = (Site::new(), Backend::echo());
    let b = Authority::generate("root b", Algorithm::MlDsa44).unwrap();
    site.issue_under(&b, "under-b", &named("client"));
    let (server, under_a) = site.pair(&backend, "--resumption --looma hybrid");
    let admitted = || {
        let a = (0..2).all(|_| echo(&under_a.address, b"hi").is_ok());
        (a, site.probe(&server.address, "under-b", "").is_ok())
    };
    assert_eq!(admitted(), (true, false));

    // Saved with a byte-order mark, and joined without a newline.
    let (a, b) = (site.ca.root().to_pem(), b.root().to_pem());
    site.write("server/ca.crt", format!("\u{feff}{}{b}", a.trim_end()));
    server.reload();
    assert_eq!(admitted(), (true, true));

    site.write("server/ca.crt", b);
    server.reload();
    assert_eq!(admitted(), (false, true));
}

#[test]
fn contents_decide_and_timestamps_do_not() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "");
    let paths = ["client/tls.crt", "client/tls.key"].map(|name| site.path(name));
    let modified = fs::metadata(&paths[0]).unwrap().modified().unwrap();

    site.write("client/tls.crt", site.read("client/tls.crt"));
    client.reload();
    assert_eq!(client.metric(r#"reloads_total{result="unchanged"}"#), 1.0);

    site.issue("client", &named("tneilc"));
    for path in paths {
        fs::File::open(path)
            .unwrap()
            .set_modified(modified)
            .unwrap();
    }
    client.reload();
    assert_reset(&connect(&client.address));
    server.log("handshake failed", "tneilc");
}

#[test]
fn unusable_replacements_are_named_and_ignored() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    let ignored = |cause: &str| {
        server.process.signal(Signal::HUP);
        let error = server.log("cannot reload", cause).to_string();
        assert_contains(&error, &["server/tls.crt"]);
        assert_eq!(served(&site, &server), "server");
    };
    site.write("server/tls.crt", "");
    ignored("");
    site.issue("server", &named("old").valid_between(at(-120), at(-60)));
    ignored("expired at");
    site.issue("server", &ecdsa("classical"));
    ignored("--require");
}

/// The common name that the server presents.
fn served(site: &Site, server: &Proxy) -> Value {
    site.probe(&server.address, "client", "").unwrap()["peer"].take()
}

fn reload_error(proxy: &Proxy) -> Option<String> {
    proxy.status().1["reload_error"].as_str().map(Into::into)
}

#[test]
fn a_connection_outlasts_its_certificate_but_not_that_certificates_revocation() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.write("ca.crl", site.ca.crl(&[]).unwrap());
    let bystander = site.issue("bystander", &named("bystander"));
    let server = site.server(&backend, "--allow-all --crl ca.crl");
    let client = site.client(&server.address, "");
    // A loaded machine may let the first few expire before they are used.
    let opened = poll(|| {
        let brief = site.issue("client", &named("client").valid_between(at(-60), at(3)));
        client.reload();
        let mut stream = connect(&client.address);
        let echoed = stream
            .write_all(b"x")
            .and_then(|()| stream.read_exact(&mut [0]));
        echoed.ok().map(|()| (stream, brief))
    });
    let (mut open, brief) = opened.unwrap();
    eventually("it expires", || echo(&client.address, b"hi").is_err());

    let other = site.start(&format!(
        "client --target {} {}",
        server.address,
        identity("bystander")
    ));
    let mut judged_with_it = connect(&other.address);
    ping(&mut judged_with_it);
    site.write("ca.crl", site.ca.crl(&[bystander.leaf()]).unwrap());
    server.reload();
    assert_reset(&judged_with_it);
    ping(&mut open);

    site.write(
        "ca.crl",
        site.ca.crl(&[bystander.leaf(), brief.leaf()]).unwrap(),
    );
    server.reload();
    assert_reset(&open);
}

#[test]
fn keydist_disconnects_a_revoked_subscriber() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.issue("keydist", &named("keydist"));
    let subscriber = site.issue("server", &named("server"));
    site.write("ca.crl", site.ca.crl(&[]).unwrap());
    let keydist = site.start(&format!("keydist --crl ca.crl {}", identity("keydist")));
    let _server = site.server(
        &backend,
        &format!("--allow-cn client --keydist {}", keydist.address),
    );
    keydist.log("connection", "server");

    site.write("ca.crl", site.ca.crl(&[subscriber.leaf()]).unwrap());
    keydist.reload();
    keydist.log("connection ended", "revoked");
    keydist.await_metric("connections_open", 0.0);
}
