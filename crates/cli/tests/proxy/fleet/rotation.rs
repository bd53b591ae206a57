//! Follows the two procedures in docs/guides/fleet.md, with traffic after every step.
//!
//! Certificates last a day here, and the test renews them where the manual says to wait.

use weftls_ca::CaDirectory;
use weftls_enroll::client::Client;
use weftls_enroll::wire;
use weftls_pki::online::{self, Bundle};

use super::*;

#[test]
fn the_intermediate_rotates_as_the_manual_says() {
    let fleet = follow("## Rotate the intermediate");
    for host in HOSTS {
        assert_eq!(fleet.certificate(host).issuer(), "CN=issuer-2", "{host}");
        assert_eq!(fleet.roots(host), ["CN=root-1"], "{host}");
    }
}

#[test]
fn the_root_rotates_as_the_manual_says() {
    let fleet = follow("## Rotate the root");
    for host in HOSTS {
        assert_eq!(fleet.certificate(host).issuer(), "CN=issuer-3", "{host}");
        assert_eq!(fleet.roots(host), ["CN=root-2"], "{host}");
    }
}

#[test]
fn hosts_renew_at_once_when_the_root_revokes_their_intermediate() {
    let fleet = Fleet::new("--crl root/ca.crl");
    let (server, client) = fleet.pair("--timed-reload 100ms");
    let copy = fleet.site.command("cp", "-r hosts/billing stolen -L");
    Process::spawn(copy).finish().success();
    fleet.site.write("old.crt", fleet.site.read("ca/ca.crt"));
    for line in [
        "ca intermediate --dir root --name issuer-2 --out issuer-2",
        "ca rotate --dir ca --to issuer-2",
        "ca revoke --dir root --cert old.crt",
    ] {
        fleet.site.run(line).success();
    }
    for proxy in [&server, &client] {
        eventually("a renewal", || proxy.logs("certificate received").len() > 1);
    }
    let refused = poll(|| fleet.site.probe(&server.address, "stolen", "").err());
    assert_contains(&refused.unwrap(), &["revoked"]);
    eventually("traffic", || works(&client));
}

#[test]
fn hosts_keep_an_anchor_that_an_outside_ca_renews() {
    let fleet = Fleet::new("");
    let run = |line: &str| fleet.site.run(line).success();
    run("ca request --dir team --name team");
    let install = |answer: &str| {
        run(&format!(
            "ca sign-intermediate --dir root --csr team/ca.csr --out {answer}"
        ));
        let chain = Certificate::chain_from_file(fleet.site.path(answer)).unwrap();
        fleet.site.write("alone.crt", chain[0].to_pem());
        run("ca install --dir team --cert alone.crt");
    };
    install("first.crt");
    let service = serve(&fleet.site, "team", "");
    fleet.lead_to(&service.address);
    let token = run("ca token --dir team --name web");
    fleet.site.write("web.token", token);
    fleet.enroll("web", "").success();
    let (before, anchor) = (
        fleet.certificate("web"),
        fleet.site.read("hosts/web/ca.crt"),
    );

    install("second.crt");
    fleet.enroll("web", "--force").success();
    assert_ne!(fleet.certificate("web"), before);
    assert_eq!(fleet.site.read("hosts/web/ca.crt"), anchor);

    run("ca revoke --dir team --name web");
    let refused = fleet.enroll("web", "");
    assert_eq!(refused.code, Some(1));
    assert_contains(&refused.stderr, &["has signed the root", "revoked"]);
}

#[test]
fn an_impostors_history_is_forgotten() {
    let fleet = Fleet::new("");
    fleet.join("web");
    let host = Client::builder(fleet.front.address(), fleet.site.path("hosts/web"));
    let host = host.open().unwrap();
    let intermediate = "ca intermediate --dir root --name issuer-2 --out issuer-2";
    fleet.site.run(intermediate).success();
    fleet.site.run("ca rotate --dir ca --to issuer-2").success();
    let rotated = serve(&fleet.site, "ca", "");

    // An empty history under the real one's tag.
    let history = CaDirectory::open(fleet.site.path("ca"))
        .unwrap()
        .published();
    let tag = hex::encode(&online::sha256(&history.unwrap().history.to_der())[..16]);
    let liar = Backend::new(move |mut stream| {
        let _ = stream.read(&mut [0; 4096])?;
        let body = wire::encode(&Bundle::default().to_der());
        let head = format!("ETag: \"{tag}\"\r\nContent-Length: {}", body.len());
        write!(stream, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}")
    });
    let impostor = fleet.site.server(&liar, "--disable-authentication");
    fleet.lead_to(&impostor.address);
    assert_contains(&host.refresh().unwrap_err().to_string(), &["is not the CA"]);

    fleet.lead_to(&rotated.address);
    host.renew().unwrap();
}

/// `sleeper` is off throughout. `late` has a token from before, and `newcomer` joins halfway.
const HOSTS: [&str; 5] = ["orders", "billing", "sleeper", "late", "newcomer"];

fn follow(heading: &str) -> Fleet {
    let fleet = Fleet::new("");
    let (server, client) = fleet.pair("--timed-reload 1h");
    fleet.join("sleeper");
    fleet.token("late", "");
    let settle = || {
        for proxy in [&server, &client] {
            // The first reload to finish may have begun earlier.
            (0..2).for_each(|_| proxy.reload());
            assert!(works(&client));
        }
    };

    for line in commands(heading) {
        if line.starts_with("ca rotate") && heading.contains("root") {
            eventually("the new root has reached the proxies", || {
                settle();
                fleet.roots("orders").len() == 2 && fleet.roots("billing").len() == 2
            });
        }
        if line.starts_with("ca retire") {
            assert_eq!(fleet.site.run(&line).code, Some(1), "it is too early");
            let old = fleet.certificate("orders").issuer();
            eventually("the service has rotated", || {
                fleet.enroll("billing", "--force").success();
                fleet.certificate("billing").issuer() != old
            });
            settle();
            fleet.join("newcomer");
            let probe = fleet.site.probe(&server.address, "hosts/newcomer", "");
            assert_eq!(probe.unwrap()["peer"], "orders");
            fleet.enroll("orders", "--force").success();
            settle();
        }
        let line = line.replace("--notice 1h", "--notice 0s");
        let line = line.replace("--to issuer-2", "--to issuer-2 --notice 0s");
        let line = line.replace("ca retire", "ca retire --force");
        fleet.site.run(&line).success();
        settle();
    }

    eventually("only one root is left", || {
        settle();
        fleet.roots("orders").len() == 1 && fleet.roots("billing").len() == 1
    });
    for host in ["sleeper", "late", "newcomer"] {
        fleet.enroll(host, "--force").success();
        let folder = format!("hosts/{host}");
        fleet.site.probe(&server.address, &folder, "").unwrap();
    }
    fleet
}

/// The `weftls` commands in one section of the manual.
fn commands(heading: &str) -> Vec<String> {
    let (_, section) = MANUAL.split_once(heading).unwrap();
    let lines = section.lines().take_while(|line| !line.starts_with("## "));
    let commands = lines.filter_map(|line| line.trim_start().strip_prefix("weftls "));
    commands.map(str::to_owned).collect()
}
