//! What a backend learns of its caller.

use super::*;
use crate::support::{identity, named};

#[test]
fn a_caller_can_neither_forge_nor_remove_its_identity() {
    let (site, backend) = (Site::new(), mirror());
    site.issue("client", &named("client").uri("spiffe://shop/client"));
    let server = site.server(&backend, &format!("--allow-cn client {HTTP}"));
    // A TCP route, so that every byte reaches the server as it is written here.
    let client = site.client(&server.address, "");
    let response = Wire::to(&client).ask(
        "GET / HTTP/1.1\r\nHost: shop\r\nX-Forwarded-Client-Cert: forged\r\n\
         x_forwarded_client_cert: forged\r\nClient-Cert: forged\r\nclient.cert_chain: forged\r\n\
         Connection: X-Forwarded-Client-Cert, x-hop, upgrade\r\nX-Hop: forged\r\n\
         Upgrade: h2c\r\nX-Kept: yes\r\n\r\n",
    );
    let seen = body(&response);
    assert!(!seen.contains("forged") && !seen.contains("h2c"), "{seen}");
    assert_eq!(
        (field(seen, "x-kept"), field(seen, "host")),
        (Some("yes"), Some("shop"))
    );
    let (hash, names) = field(seen, "x-forwarded-client-cert")
        .unwrap()
        .split_once(';')
        .unwrap();
    assert_eq!(hash.len(), "Hash=".len() + 64);
    assert_eq!(
        names,
        "Subject=\"CN=client\";URI=spiffe://shop/client;DNS=client"
    );
}

#[test]
fn trailers_cannot_say_who_called() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (_server, client) = site.pair(&backend, HTTP);
    let mut caller = Wire::to(&client);
    caller.send(
        "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\
         Trailer: client-cert, sum\r\n\r\n2\r\nhi\r\n0\r\nclient-cert: forged\r\nsum: 7\r\n\r\n",
    );
    let mut service = Wire::new(accept());
    service.head();
    assert_eq!(service.head(), "2\r\nhi\r\n0\r\nsum: 7\r\n\r\n");
}

#[test]
fn a_caller_with_no_certificate_has_no_identity() {
    let (site, backend) = (Site::new(), mirror());
    let flags = format!("--disable-authentication {HTTP}");
    let server = site.server(&backend, &flags);
    let client = site.client(&server.address, &flags);
    let request = "GET / HTTP/1.1\r\nHost: shop\r\nX-Forwarded-Client-Cert: forged\r\n\r\n";
    assert_eq!(
        body(&Wire::to(&client).ask(request)),
        GET.replace("Host", "host")
    );
}

#[test]
fn two_callers_never_share_a_connection_to_the_backend() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    site.issue("other", &named("other"));
    let server = site.server(&backend, &format!("--allow-all {HTTP}"));
    let mut services = Vec::new();
    for name in ["client", "other"] {
        let (target, identity) = (&server.address, identity(name));
        let client = site.start(&format!("client --target {target} {identity} {HTTP}"));
        let mut caller = Wire::to(&client);
        caller.send(GET);
        let mut service = Wire::new(accept());
        assert_contains(&service.head(), &[&format!("CN={name}")]);
        service.send(OK);
        assert_status(&caller.message().unwrap(), 200);
        services.push(service);
    }
    assert_eq!(services[0].rest().0, "");
}

#[test]
fn a_body_that_a_backend_may_ignore_cannot_become_its_next_request() {
    let (site, backend) = (Site::new(), mirror());
    let (_server, client) = site.pair(&backend, HTTP);
    let mut caller = Wire::to(&client);
    let connection = |response: String| field(body(&response), "connection").map(str::to_owned);
    eventually("a body on one line leaves the connection open", || {
        connection(caller.ask(&post("a=1"))).is_none()
    });
    for body in [GET, "GET /\rClient-Cert: forged", &"x".repeat(70_000)] {
        assert_eq!(connection(caller.ask(&post(body))).unwrap(), "close");
    }
    let chunked = "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    assert_eq!(connection(caller.ask(chunked)).unwrap(), "close");
}
