//! Requests that no target sees, and targets that give no answer.

use std::net::TcpListener;

use super::*;

#[test]
fn ambiguous_requests_get_400_and_reach_nobody() {
    let (site, backend) = (Site::new(), mirror());
    let (server, client) = site.pair(&backend, HTTP);
    let straight_to_server = site.client(&server.address, "");
    let chunks = "\r\n\r\n0\r\n\r\n";
    let requests = [
        format!("Host: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked{chunks}"),
        format!("Host: a\r\nTransfer-Encoding: chunked\r\nCONTENT-LENGTH: 5{chunks}"),
        format!("Host: a\r\nContent-Length: 5\r\nContent-Length: 6{chunks}"),
        format!("Host: a\r\nContent-Length: +5{chunks}"),
        format!("Host: a\r\nTransfer-Encoding: gzip, chunked{chunks}"),
        format!("Host: a\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked{chunks}"),
        format!("Host: a\r\nTransfer-Encoding : chunked{chunks}"),
        format!("Host: a\r\nX: y\r\n Transfer-Encoding: chunked{chunks}"),
        "Host: a\r\nHost: b\r\n\r\n".into(),
        "Host: a@b\r\n\r\n".into(),
        "\r\n".into(),
    ];
    for proxy in [&client, &straight_to_server] {
        for request in &requests {
            let mut caller = Wire::to(proxy);
            assert_status(&caller.ask(&post("Content-Length: 1")), 200);
            assert_status(&caller.ask(&format!("POST / HTTP/1.1\r\n{request}")), 400);
            assert_eq!(caller.rest(), (String::new(), Ok(())), "{request}");
        }
    }
    assert_eq!(server.metric("http_requests_total{status=\"2xx\"}"), 22.0);
    client.await_metric("http_requests_total{status=\"4xx\"}", 11.0);

    let long = format!(
        "GET / HTTP/1.1\r\nHost: a\r\nX: {}\r\n\r\n",
        "x".repeat(70_000)
    );
    assert_status(&Wire::to(&client).ask(&long), 431);
}

#[test]
fn a_dead_or_silent_target_gets_one_line_of_cause() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let ask = |proxy: &Proxy, status: u16, cause: &str| {
        let response = Wire::to(proxy).ask(GET);
        assert_status(&response, status);
        assert_contains(body(&response), &[cause]);
        assert_eq!(body(&response).lines().count(), 1);
        assert_eq!(field(&response, "proxy-status"), None);
    };
    ask(&site.client("127.0.0.1:1", HTTP), 502, "refused");

    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("{HTTP} --connect-timeout 200ms");
    ask(
        &site.client(&mute.local_addr().unwrap().to_string(), &flags),
        504,
        "--connect-timeout",
    );

    let strict = site.server(&backend, &format!("--allow-cn other {HTTP}"));
    ask(
        &site.client(&strict.address, HTTP),
        502,
        "do not admit our certificate",
    );

    let server = site.server(
        &backend,
        &format!("--allow-all {HTTP} --response-timeout 200ms"),
    );
    ask(
        &site.client(&server.address, HTTP),
        504,
        "--response-timeout",
    );
    assert_contains(&Wire::new(accept()).head(), &["GET /"]);
}

#[test]
fn a_target_cannot_switch_protocols_unasked() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (_server, client) = site.pair(&backend, HTTP);
    let mut caller = Wire::to(&client);
    caller.send(GET);
    let mut service = Wire::new(accept());
    service.head();
    service.send("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_status(&caller.message().unwrap(), 502);
}
