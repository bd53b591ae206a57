//! HTTP routes, each alone and as a pair, with curl, nginx, grpcio, Node and Go.

use super::post_quantum::nginx;
use super::*;

const HTTP: &str = "--protocol http";
const CALLER: &str = "Subject=\"CN=client\"";

#[test]
#[ignore = "needs curl and Node"]
fn curl_speaks_each_version_to_a_backend_of_either() {
    let site = Site::new();
    // Over 1 MiB, so that curl expects `100 Continue` in HTTP/1.1.
    let upload = random_bytes(1, 1_200_000);
    site.write("upload", &upload);
    for (module, version, spoken, passed_on) in [
        ("http", "--http1.0", "1.0", "1.1"),
        ("http", "--http1.1", "1.1", "1.1"),
        ("http", "--http2-prior-knowledge", "2", "1.1"),
        ("http2", "--http2-prior-knowledge", "2", "2.0"),
    ] {
        let backend = script(&site, "node", "http/mirror.js", module);
        let server = server(&site, &backend.announced("listening "));
        let client = site.client(&server.address, HTTP);
        for url in [
            format!("https://{}", server.address),
            format!("http://{}", client.address),
        ] {
            let ask = |flags: &str, path: &str, status: u16| {
                let line = format!("{version} -D - -o body {flags} {url}{path}");
                let head = fetch(&site, &line);
                assert_contains(&head, &[&format!("HTTP/{spoken} {status}")]);
                head
            };
            let head = ask("-T upload -H X-Forwarded-Client-Cert:a;forged", "/a", 200);
            assert_contains(&head, &[&format!("PUT /a {passed_on} {CALLER}")]);
            assert_eq!(head.contains("100 Continue"), spoken == "1.1", "{head}");
            assert!(std::fs::read(site.path("body")).unwrap() == upload);

            ask("", "/204", 204);
            ask("", "/304", 304);
            assert_contains(&ask("--head", "/", 200), &["HEAD / "]);
            let head = ask("-X OPTIONS --request-target *", "/", 200);
            assert_contains(&head, &["OPTIONS * "]);
            let head = ask("-H TE:trailers", "/trailers", 200);
            assert_eq!(head.contains("checksum: abc"), spoken != "1.0", "{head}");
        }
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5, curl and nginx"]
fn nginx_serves_a_client_route_over_one_connection_for_each_version() {
    let site = Site::new();
    let _nginx = nginx(
        &site,
        "listen unix:nginx.sock ssl; http2 on;
         ssl_certificate server/tls.crt; ssl_certificate_key server/tls.key;
         ssl_client_certificate server/ca.crt; ssl_verify_client on;
         return 200 '$server_protocol $ssl_client_s_dn $connection_requests';",
    );
    let flags = format!("--override-server-name server {HTTP}");
    let client = site.client("unix:nginx.sock", &flags);
    for (flag, version) in [("--http1.1", "1.1"), ("--http2-prior-knowledge", "2.0")] {
        for count in 1..=2 {
            let page = fetch(&site, &format!("{flag} http://{}/", client.address));
            assert_eq!(page, format!("HTTP/{version} CN=client {count}"));
        }
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5, curl and nginx"]
fn nginx_calls_a_server_route_and_learns_who_called() {
    let (site, backend_site) = (Site::new(), Site::new());
    let _backend = nginx(
        &backend_site,
        "listen unix:nginx.sock; return 200 $http_x_forwarded_client_cert;",
    );
    let socket = backend_site.path("nginx.sock");
    let server = server(&site, &format!("unix:{}", socket.display()));
    let settings = format!(
        "listen unix:nginx.sock;
         proxy_ssl_certificate client/tls.crt; proxy_ssl_certificate_key client/tls.key;
         proxy_ssl_trusted_certificate client/ca.crt; proxy_ssl_verify on; proxy_ssl_name server;
         location / {{ proxy_pass https://{}; }}",
        server.address
    );
    let _caller = nginx(&site, &settings);
    let page = fetch(&site, "--unix-socket nginx.sock http://localhost/");
    assert_contains(&page, &["Hash=", CALLER]);
}

#[test]
#[ignore = "needs grpcio"]
fn one_grpc_channel_makes_every_kind_of_call_to_two_replicas() {
    let site = Site::new();
    let services = ["serve a", "serve b"].map(|line| calls(&site, line));
    let [a, b] =
        (services.each_ref()).map(|service| server(&site, &service.announced("listening ")));
    let client = site.client(&format!("{} --target {}", a.address, b.address), HTTP);
    let caller = format!("{CALLER};DNS=client");
    let answers = check_calls(&site, &client.address, &services);
    assert_eq!(answers, format!("a {caller}, b {caller}"));
}

#[test]
#[ignore = "needs grpcio"]
fn grpc_is_the_peer_of_either_route() {
    let site = Site::new();
    let service = [calls(&site, "serve plain")];
    let server = server(&site, &service[0].announced("listening "));
    let answers = check_calls(&site, &format!("{} client", server.address), &service);
    assert_eq!(answers, format!("plain {CALLER};DNS=client"));

    let service = [calls(&site, "serve secure server")];
    let client = site.client(&service[0].announced("listening "), HTTP);
    let answers = check_calls(&site, &client.address, &service);
    assert_eq!(answers, "secure client");
}

#[test]
#[ignore = "needs Node"]
fn a_websocket_talks_through_a_pair_and_closes_cleanly() {
    let site = Site::new();
    let backend = script(&site, "node", "http/mirror.js", "http");
    let server = server(&site, &backend.announced("listening "));
    let client = site.client(&server.address, HTTP);
    let talk = script(&site, "node", "http/websocket.js", &client.address).finish();
    assert_eq!(talk.success(), format!("{CALLER}\none\ntwo\n1000 true\n"));
}

#[test]
#[ignore = "needs Go, curl and Node"]
fn go_is_the_peer_of_either_route() {
    let site = Site::new();
    site.write("web.go", include_str!("http/web.go"));
    let mut build = site.command(go(), "build -o web web.go");
    assert!(build.env("CGO_ENABLED", "0").status().unwrap().success());
    let web = |line: &str| Process::spawn(site.command(site.path("web"), line));

    let backend = script(&site, "node", "http/mirror.js", "http");
    let server = server(&site, &backend.announced("listening "));
    assert_eq!(
        web(&format!("get {}", server.address)).finish().success(),
        format!("HTTP/1.1 GET / 1.1 {CALLER}\nHTTP/2.0 GET / 1.1 {CALLER}\n")
    );

    let service = web("serve");
    let client = site.client(&service.announced("listening "), HTTP);
    for (flag, version) in [("--http1.1", "1.1"), ("--http2-prior-knowledge", "2.0")] {
        let head = fetch(&site, &format!("{flag} -D - http://{}/", client.address));
        assert_contains(&head, &[&format!("seen: HTTP/{version} CN=client")]);
    }
    for proxy in [server, client] {
        assert_eq!(proxy.log("connection", "h2")["post_quantum"], true);
    }
}

fn server(site: &Site, target: &str) -> Proxy {
    let identity = identity("server");
    site.start(&format!(
        "server --target {target} --allow-cn client {identity} {HTTP}"
    ))
}

/// What curl prints, with the identity `client` if it needs one.
#[track_caller]
fn fetch(site: &Site, line: &str) -> String {
    let line = format!("-q --noproxy * -sS {} {line}", identity("client"));
    let curl = Process::spawn(site.command(peer("curl"), &line));
    curl.finish().success()
}

fn calls(site: &Site, line: &str) -> Process {
    script(site, "python", "calls.py", line)
}

/// Makes every kind of call, and returns who answered.
#[track_caller]
fn check_calls(site: &Site, line: &str, services: &[Process]) -> String {
    let caller = calls(site, &format!("check {line}"));
    let answers = caller.announced("answered by ");
    eventually("a service hears of the cancellation", || {
        (services.iter()).any(|service| service.stdout().contains("ended cancelled"))
    });
    answers
}
