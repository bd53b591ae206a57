//! OpenSSL, curl and nginx, with ML-DSA certificates made by either side.

use std::os::unix::net::UnixStream;

use weftls::pki::Request;

use super::*;

#[test]
#[ignore = "needs OpenSSL 3.5 and curl"]
fn openssl_and_curl_are_clients() {
    for (site, mode) in each_issuer_and_mode() {
        let backend = Backend::http();
        let server = site.server(&backend, &format!("--allow-cn client {mode}"));
        assert_eq!(
            curl(&site, peer("curl"), &server, "client").success(),
            "hello"
        );

        let line = format!(
            "s_client -connect {} -cert client/tls.crt -key client/tls.key -quiet \
             -verifyCAfile client/ca.crt -verify_ip 127.0.0.1 -verify_return_error",
            server.address
        );
        let mut client = Process::spawn(site.command(peer("openssl"), &line));
        client.type_in("GET / HTTP/1.0\r\n\r\n");
        assert_contains(&client.finish().success(), &["hello"]);

        let seen = r#"handshakes_total{result="ok",peer_auth="ml-dsa-44",group="X25519MLKEM768"}"#;
        assert_eq!(server.metric(seen), 2.0);
        assert_eq!(server.log("connection", "")["peer"], "client");
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn openssl_is_a_server() {
    for (site, mode) in each_issuer_and_mode() {
        let line = "s_server -accept 127.0.0.1:0 -www -cert server/tls.crt -key server/tls.key \
                    -verifyCAfile server/ca.crt -verify_return_error -Verify 3";
        let server = Process::spawn(site.command(peer("openssl"), line));
        let address = server.announced("ACCEPT ");

        let client = site.client(&address, mode);
        let (code, page) = http_get(&client.address, "/");
        assert_eq!(code, 200);
        assert_contains(&page.replace(" = ", "="), &["Subject: CN=client"]);

        let report = site.probe(&address, "client", mode).unwrap();
        assert_eq!(
            [&report["peer_auth"], &report["own_auth"]],
            ["ml-dsa-44"; 2]
        );

        let other = weftls::pki::Authority::generate("other", Default::default()).unwrap();
        site.issue_under(&other, "foreign", &named("client"));
        site.write("foreign/ca.crt", site.read("client/ca.crt"));
        let error = site.probe(&address, "foreign", mode).unwrap_err();
        assert_contains(&error, &["UnknownCA"]);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5 and nginx"]
fn nginx_is_a_server() {
    for (site, mode) in each_issuer_and_mode() {
        let _nginx = nginx(
            &site,
            "listen unix:nginx.sock ssl;
             ssl_certificate server/tls.crt; ssl_certificate_key server/tls.key;
             ssl_client_certificate server/ca.crt; ssl_verify_client on;
             return 200 '$ssl_client_verify $ssl_client_s_dn';",
        );
        let flags = format!("--override-server-name 127.0.0.1 {mode}");
        let client = site.client("unix:nginx.sock", &flags);
        assert_eq!(
            http_get(&client.address, "/"),
            (200, "SUCCESS CN=client".into())
        );
        let report = site.probe("unix:nginx.sock", "client", &flags).unwrap();
        assert_eq!(report["post_quantum"], true);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5, curl and nginx"]
fn nginx_is_a_client() {
    for (site, mode) in each_issuer_and_mode() {
        let backend = Backend::http();
        let server = site.server(&backend, &format!("--allow-cn client {mode}"));
        let settings = format!(
            "listen unix:nginx.sock;
             proxy_ssl_certificate client/tls.crt; proxy_ssl_certificate_key client/tls.key;
             proxy_ssl_trusted_certificate client/ca.crt; proxy_ssl_verify on;
             proxy_ssl_name server;
             location / {{ proxy_pass https://{}; }}",
            server.address
        );
        let _nginx = nginx(&site, &settings);
        let line = "-q --noproxy * -sSf --unix-socket nginx.sock http://localhost/";
        let page = Process::spawn(site.command(peer("curl"), line)).finish();
        assert_eq!(page.success(), "hello");
        assert_eq!(server.log("connection", "client")["post_quantum"], true);
    }
}

#[test]
#[ignore = "needs nginx"]
fn nginx_reads_the_proxy_header() {
    let site = Site::new();
    site.issue("client", &Request::new("client").uri("spiffe://td/client"));
    let _nginx = nginx(
        &site,
        "listen unix:nginx.sock proxy_protocol;
         return 200 '$proxy_protocol_addr $proxy_protocol_tlv_ssl_cn \
                     $proxy_protocol_tlv_ssl_verify $proxy_protocol_tlv_0xe0 \
                     $proxy_protocol_tlv_authority $proxy_protocol_tlv_ssl_version \
                     $proxy_protocol_tlv_ssl_cipher $proxy_protocol_tlv_ssl_0x26';",
    );
    let flags = format!("--allow-all --proxy-protocol {}", identity("server"));
    let server = site.start(&format!("server --target unix:nginx.sock {flags}"));
    let client = site.client(&server.address, "--override-server-name server");
    assert_eq!(
        http_get(&client.address, "/").1,
        "127.0.0.1 client 0 spiffe://td/client server TLSv1.3 TLS_AES_128_GCM_SHA256 X25519MLKEM768"
    );

    let line = format!("server --listen unix:tls.sock --target unix:nginx.sock {flags}");
    let _server = Proxy::start(site.weftls(&format!("{line} --log-format json")));
    let client = site.client("unix:tls.sock", "--override-server-name server");
    let page = http_get(&client.address, "/").1;
    assert_contains(&page, &["0.0.0.0 client 0 spiffe://td/client"]);
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn each_form_of_an_ml_dsa_key_serves() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.write("seed.key", site.read("server/tls.key"));
    let server = site.server(&backend, "--allow-all");
    for form in ["priv-only", "seed-priv", "seed-only"] {
        let option = format!("-provparam ml-dsa.output_formats={form}");
        openssl(
            &site,
            &format!("pkey -in seed.key {option} -out server/tls.key"),
        );
        server.reload();
        site.probe(&server.address, "client", "--looma off")
            .unwrap();
    }
    assert_eq!(server.metric(r#"reloads_total{result="ok"}"#), 3.0);
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn a_root_of_an_unknown_algorithm_is_named_and_the_others_work() {
    let (site, backend) = (Site::new(), Backend::echo());
    openssl_root(&site, "odd", "ED448");
    site.write(
        "server/ca.crt",
        site.read("odd.crt") + &site.read("client/ca.crt"),
    );
    let server = site.server(&backend, "--allow-all");
    let warning = server.log("check the roots", "").to_string().to_lowercase();
    assert_contains(&warning, &["ed448"]);
    site.probe(&server.address, "client", "").unwrap();
}

/// Our own CA refuses to issue such a name.
#[test]
#[ignore = "needs OpenSSL 3.5"]
fn a_peer_cannot_forge_a_log_line() {
    let (site, backend) = (openssl_site(), Backend::echo());
    let line = "req -x509 -key client/tls.key -CA root.crt -CAkey root.key -out client/tls.crt \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 -subj";
    let mut forge = site.command(peer("openssl"), line);
    forge.arg("/CN=x\"\nFORGED \x1b[2J");
    Process::spawn(forge).finish().success();

    for (rule, message) in [
        ("--allow-all", "connection"),
        ("--allow-cn a", "handshake failed"),
    ] {
        let (target, identity) = (backend.address(), identity("server"));
        let line = format!("server --listen unix:tls.sock --target {target} {identity} {rule}");
        let server = Process::spawn(site.weftls(&line));
        eventually("start", || server.stderr().contains("listening"));
        let _ = site.probe("unix:tls.sock", "client", "--override-server-name server");
        eventually("the line", || server.stderr().contains("FORGED"));
        let log = server.stderr();
        let line = log.lines().find(|line| line.contains("FORGED")).unwrap();
        assert!(line.contains(message) && !line.contains('\x1b'), "{log}");
    }
}

fn each_issuer_and_mode() -> impl Iterator<Item = (Site, &'static str)> {
    let both = |mode| [(Site::new(), mode), (openssl_site(), mode)];
    MODES.into_iter().flat_map(both)
}

fn openssl_site() -> Site {
    let site = Site::new();
    openssl_root(&site, "root", "ML-DSA-44");
    for name in ["server", "client"] {
        openssl_issue(&site, "root", name, "ML-DSA-44");
    }
    site
}

/// Starts nginx as one process with one `server` block, which must listen on `nginx.sock`.
pub(super) fn nginx(site: &Site, server: &str) -> Process {
    let temporary = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"))
        .concat();
    let settings = format!(
        "daemon off; master_process off; user nobody nogroup;
         pid nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; {temporary} server {{ {server} }} }}"
    );
    site.write("nginx.conf", settings);
    let mut command = site.command(peer("nginx"), "-e stderr -c nginx.conf -p");
    command.arg(site.dir());
    let mut nginx = Process::spawn(command);
    eventually("nginx listens", || {
        assert!(nginx.is_running(), "nginx exited");
        UnixStream::connect(site.path("nginx.sock")).is_ok()
    });
    nginx
}
