//! What ordinary clients need from a handshake, and what is said when they do not get it.

use std::io::{Read, Write};
use std::sync::Arc;

use weftls::rustls::{ClientConnection, HandshakeKind};
use weftls::{Credentials, Endpoint, Group, Require};

use crate::support::*;

#[test]
fn the_server_chooses_the_protocol_and_tells_the_backend() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let server = site.server(&backend, "--allow-all --proxy-protocol --alpn h2,http/1.1");
    let client = site.client(&server.address, "--alpn http/1.1 --alpn h2");
    let _caller = connect(&client.address);
    let mut header = [0; 33];
    accept().read_exact(&mut header).unwrap();
    assert_eq!(&header[28..], b"\x01\0\x02h2");
    assert_eq!(client.log("connection", "")["alpn"], "h2");
}

#[test]
fn a_client_may_name_no_protocol_but_not_only_others() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all --alpn h2");
    let probe = |flags| site.probe(&server.address, "client", flags);
    assert_eq!(probe("--alpn imap,h2").unwrap()["alpn"], "h2");
    assert!(probe("").unwrap()["alpn"].is_null());
    assert_contains(&probe("--alpn imap,pop3").unwrap_err(), &["ALPN"]);
    server.log("handshake failed", "(ALPN): it has imap, pop3");

    for wrong in ["--alpn h2,", "--alpn h2 --quic"] {
        let refused = site.run(&format!(
            "probe {} {} {wrong}",
            server.address,
            identity("client")
        ));
        assert_eq!(refused.code, Some(2), "{refused:?}");
    }
}

#[test]
fn a_client_is_made_to_retry_only_for_a_post_quantum_group() {
    use HandshakeKind::{Full, FullWithHelloRetryRequest as Retried};

    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all --require any");
    let (x25519, p256, p384) = (Group::X25519, Group::SECP256R1, Group::SECP384R1);
    for (groups, chosen, kind) in [
        (vec![x25519, p256, p384], x25519, Full),
        (vec![p256, p384, x25519], p256, Full),
        (vec![p384, x25519], p384, Full),
        (
            vec![x25519, p384, Group::MLKEM768],
            Group::MLKEM768,
            Retried,
        ),
    ] {
        let mut tls = client(&site, groups);
        tls.complete_io(&mut connect(&server.address)).unwrap();
        let group = tls.negotiated_key_exchange_group().unwrap().name();
        let expected = (chosen.kx_group().name(), Some(kind));
        assert_eq!((group, tls.handshake_kind()), expected);
    }
}

#[test]
fn a_mismatch_of_groups_names_them_and_advises_only_what_helps() {
    let (site, backend) = (Site::new(), Backend::echo());
    for (ours, theirs, offered, helps) in [
        (
            "",
            "--groups hqc1,hqc3",
            "it has hqc1, hqc3, and we have X25519MLKEM768, ",
            false,
        ),
        (
            "--groups hqc1",
            "--require any --groups x25519",
            "it has x25519, and we have hqc1",
            false,
        ),
        (
            "",
            "--require any --groups x25519",
            "it has x25519, and",
            true,
        ),
    ] {
        let server = site.server(&backend, &format!("--allow-all {ours}"));
        let error = site.probe(&server.address, "client", theirs).unwrap_err();
        assert_contains(&error, &["our groups are"]);
        assert!(!error.contains("--require"), "{error}");
        let line = server.log("handshake failed", offered).to_string();
        assert_eq!(line.contains("--require"), helps, "{line}");
    }
}

#[test]
fn both_roles_say_when_the_peer_is_not_speaking_tls() {
    let site = Site::new();
    let mail = Backend::new(|mut stream| {
        stream.write_all(b"220 mail ready\r\n")?;
        stream.read_to_end(&mut Vec::new()).map(drop)
    });
    let error = site.probe(mail.address(), "client", "").unwrap_err();
    assert_contains(&error, &["the peer is not speaking TLS"]);

    let server = site.server(&mail, "--allow-all");
    let _ = echo(&server.address, b"GET / HTTP/1.0\r\n\r\n");
    server.log("handshake failed", "the peer is not speaking TLS");
}

#[test]
fn a_refused_server_name_is_shown() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    let error = site.probe(&server.address, "client", "--override-server-name other");
    assert_contains(&error.unwrap_err(), &["\"other\""]);
    let line = server.log("handshake failed", "refused our certificate");
    assert_eq!(line["server_name"], "other");

    // Some clients put the port in the name.
    let mut hello = Vec::new();
    let mut tls = client(&site, vec![Group::X25519MLKEM768]);
    tls.write_tls(&mut hello).unwrap();
    let name = hello
        .windows(6)
        .position(|bytes| bytes == b"server")
        .unwrap();
    hello[name..][..6].copy_from_slice(b"db:443");
    let _ = echo(&server.address, &hello);
    let line = server.log("handshake failed", "not a valid DNS name");
    assert_eq!(line["server_name"], "db:443");
}

#[test]
fn ghostunnels_keystore_variable_is_read_and_a_dropped_certificate_is_named() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    site.write(
        "both.pem",
        site.read("client/tls.crt") + &site.read("client/tls.key"),
    );
    let mut probe = site.weftls(&format!("probe {} --cacert client/ca.crt", server.address));
    probe.env("KEYSTORE_PATH", "both.pem");
    Process::spawn(probe).finish().success();
    assert_eq!(server.log("connection", "")["peer"], "client");

    let client = site.client(&server.address, "--disable-authentication");
    client.log("--disable-authentication", "client/tls.crt");
}

/// A connection to `server` that sends a share for the first of `groups`.
fn client(site: &Site, groups: Vec<Group>) -> ClientConnection {
    let credentials = Credentials::new(site.ca.trust());
    let builder = Endpoint::builder(credentials).require(Require::Any);
    let config = builder.groups(groups).build().unwrap().client_config();
    ClientConnection::new(Arc::new(config), "server".try_into().unwrap()).unwrap()
}
