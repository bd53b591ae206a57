//! What `weftls run --check` makes of a file.

use crate::support::*;

const GOOD: &str = r#"cert = "server/tls.crt"
key = "server/tls.key"
cacert = "server/ca.crt"

[server.orders]
listen = "127.0.0.1:8443"
target = "127.0.0.1:8080"
allow-cn = ["billing"]

[client.ledger]
listen = "127.0.0.1:9001"
target = [
  "127.0.0.2:8443",
  "127.0.0.3:8443",
]
"#;

#[test]
fn a_mistake_is_given_with_its_file_line_and_cause() {
    let site = Site::new();
    for (old, new, line, cause) in [
        ("allow-cn", "alow-cn", 8, "did you mean allow-cn?"),
        ("cacert", "ca-cert", 3, "did you mean cacert?"),
        ("[server.", "[servers.", 5, "did you mean [server.NAME]?"),
        ("[server.orders]", "[server]", 6, "needs a name"),
        ("server.orders", "server.'a b'", 5, "letters, digits"),
        ("server.orders", "server.orders.v2", 5, "dots in quotes"),
        ("allow-cn", "verify-cn", 8, "is for client routes"),
        ("allow-cn", "status", 8, "put it at the top"),
        (
            "allow-cn = [\"billing\"]",
            "",
            5,
            "one of these is required: allow-all, allow-cn",
        ),
        ("[\"billing\"]", "'a, b'", 8, "write several as"),
        (
            "[\"billing\"]",
            "'a'\nallow_cn = 'b'",
            9,
            "already set on line 8",
        ),
        (
            "[\"billing\"]",
            "'a'\nallow-all = true",
            8,
            "cannot be used with allow-all",
        ),
        ("[\"billing\"]", "'a'\nquic = 'maybe'", 9, "true or false"),
        ("[\"billing\"]", "'a'\nclose-timeout = 10", 9, "unit"),
        ("[\"billing\"]", "'a'\ngroups = 'X25519'", 5, "require any"),
        ("[\"billing\"]", "billing", 8, "quote"),
        ("[\"billing\"]", "\u{a0}'a'", 8, "no-break space"),
        ("[\"billing\"]", "1_0\u{1}", 8, "control character"),
        (
            "\n\n[server",
            "\ndisable-authentication = true\n[server",
            4,
            "in each route",
        ),
        ("127.0.0.3:8443", "127.0.0.3", 14, "the port is missing"),
        ("127.0.0.1:8080", "0.0.0.0:8080", 7, "set unsafe-target"),
        (
            "127.0.0.1:9001",
            "localhost:8443",
            10,
            "in use by [server.orders]",
        ),
        ("listen = \"127.0.0.1:9001\"", "", 10, "listen is required"),
        ("server/tls.key", r"server\tls.key", 2, "write paths with /"),
        (
            "\n\n[server",
            "\nlog-level = 'loud'\n[server",
            4,
            "one of warn, info",
        ),
        (
            &GOOD[GOOD.find("[server").unwrap()..],
            "",
            1,
            "there is no [server.NAME]",
        ),
    ] {
        site.write("routes.toml", GOOD.replacen(old, new, 1));
        let error = site.run("run --config routes.toml --check").failure();
        assert_contains(&error, &[&format!("routes.toml:{line}: "), cause]);
    }
}

#[test]
fn a_missing_file_is_named() {
    let site = Site::new();
    site.write("routes.toml", GOOD.replace("server/tls.key", "absent.key"));
    let error = site.run("run --config routes.toml --check").failure();
    assert_contains(&error, &["absent.key", "No such file"]);
}

#[test]
fn a_huge_file_is_refused_in_little_memory_and_few_words() {
    let site = Site::new();
    let routes: String = (0..4096).map(|n| format!("[client.r{n}]\n")).collect();
    for (text, cause) in [
        (format!("a = [{}]", "1,".repeat(7_000_000)), "at most 4 MiB"),
        (format!("a = [{}]", "1,".repeat(2_000_000)), "keys, values"),
        (
            format!("a = [{}]", "{a=1},".repeat(600_000)),
            "tables, lists",
        ),
        (
            format!("{} = 1", "a".repeat(3 << 20)),
            "too long to be a key",
        ),
        (format!("[{}]", "a".repeat(3 << 20)), "unknown section"),
        (
            GOOD.replace("billing", &"é".repeat(1 << 20)),
            "at most 16 KiB",
        ),
        (
            GOOD.replace("127.0.0.3:8443", &"a".repeat(16_000)),
            "port is missing",
        ),
        (
            GOOD.replace(
                "\n\n[server",
                &format!("\nverify-cn = [{}]\n[server", "'a',".repeat(9000)),
            )
            .replace(
                "[client.ledger]",
                &routes[..routes.find("[client.r4000]").unwrap()],
            ),
            "the defaults",
        ),
    ] {
        site.write("routes.toml", text);
        let check = site.shell("ulimit -d 200000 && exec \"$0\" run --config routes.toml --check");
        let error = Process::spawn(check).finish().failure();
        assert!(error.len() < 1000 && error.contains(cause), "{error:.1000}");
    }
}

#[test]
fn there_is_room_for_4096_real_routes() {
    let site = Site::new();
    let route = |n: u32| {
        let callers: Vec<_> = (0..8)
            .map(|caller| format!("spiffe://shop.example/ns/production/sa/caller-{caller}"))
            .collect();
        format!(
            "\n# Owned by the team of service {n}.\n[server.service-{n}]\nlisten = '127.0.0.1:{}'\n\
             target = ['127.0.0.2:8080', '127.0.0.3:8080']\nalpn = ['h2']\nallow-uri = {callers:#?}\n",
            10_000 + n
        )
    };
    let top = &GOOD[..GOOD.find("[server").unwrap()];
    site.write(
        "routes.toml",
        top.to_owned() + &(0..4096).map(route).collect::<String>(),
    );
    site.run("run --config routes.toml --check").success();
}

#[test]
fn a_file_works_however_it_was_typed_or_saved() {
    let (site, backend) = (Site::new(), Backend::echo());
    let typed = format!(
        "# Grüße\r\nCert = ' server/tls.crt '\r\nKEY = 'server/tls.key'\r\ncacert = 'server/ca.crt'\r\n\
         log_format = 'JSON'\r\nstatus = 'HTTP://127.0.0.1:0/'\r\n\
         [Server.Orders]\r\nlisten = '127.0.0.1:0'\r\ntarget = 'UNIX:absent.sock, {}'\r\n\
         allow-dns-san = 'other, Client'\r\ngroups = 'mlkem1024, x25519mlkem768'\r\n\
         max-conn-lifetime = '100 MS'\r\nconnect-timeout = '1 Minute'\r\nrequire = 'PQ'\r\nquic = 'No'\r\n",
        backend.address()
    );
    let marked = format!("\u{feff}{typed}");
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [marked.into_bytes(), utf16] {
        site.write("routes.toml", bytes);
        let host = Proxy::start(site.weftls("run --config routes.toml"));
        let client = site.client(&host.address, "--groups MLKEM1024");
        assert_reset(&connect(&client.address));
        host.log("connection cut", "max-conn-lifetime");
        let targets = &host.status().1["routes"][0]["targets"];
        assert_eq!(targets[0]["target"], "unix:absent.sock");
        assert_eq!(targets[1]["target"], backend.address());
    }
}

#[test]
fn there_is_a_bound_on_routes_and_on_targets() {
    let site = Site::new();
    let targets: Vec<_> = (1..=257).map(|port| format!("127.0.0.2:{port}")).collect();
    let routes = (0..4095).map(|n| format!("[client.r{n}]\n"));
    for (text, cause) in [
        (
            GOOD.replace("\"127.0.0.1:8080\"", &format!("{targets:?}")),
            "at most 256",
        ),
        (
            GOOD.to_owned() + &String::from_iter(routes),
            "at most 4096 routes",
        ),
    ] {
        site.write("routes.toml", text);
        let error = site.run("run --config routes.toml --check").failure();
        assert_contains(&error, &[cause]);
    }
}
