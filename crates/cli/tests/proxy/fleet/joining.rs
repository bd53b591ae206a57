//! `weftls enroll`: joining, renewing, and knowing the CA.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use weftls::Endpoint;
use weftls::pki::Algorithm;
use weftls_enroll::client::Client;

use super::*;

#[test]
fn a_host_joins_once_and_renews_with_a_new_key_and_the_same_names() {
    let fleet = Fleet::new("");
    fleet.token("billing", "--uri spiffe://shop/billing");
    let report = fleet
        .enroll("billing", "--key-algorithm ml-dsa-65")
        .success();
    assert_contains(&report, &["CN=billing", "valid until"]);
    let first = fleet.certificate("billing");
    let key = fleet.site.path("hosts/billing/tls.key");
    let mode = || key.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o600);

    fs::remove_file(fleet.site.path("billing.token")).unwrap();
    fleet.enroll("billing", "").success();
    assert_eq!(fleet.certificate("billing"), first);

    fs::set_permissions(&key, PermissionsExt::from_mode(0o640)).unwrap();
    fleet.enroll("billing", "--force").success();
    let second = fleet.certificate("billing");
    assert_ne!(second.spki(), first.spki());
    assert_eq!(second.uris(), ["spiffe://shop/billing"]);
    assert_eq!((second.algorithm(), mode()), (Algorithm::MlDsa65, 0o640));
    let entries = fs::read_dir(fleet.site.path("hosts/billing")).unwrap();
    assert_eq!(entries.count(), 7, "five links, one folder and the lock");
}

#[test]
fn a_token_that_will_not_do_is_named_and_leaves_no_identity() {
    let fleet = Fleet::new("");
    fleet.join("first");
    let spent = fleet.site.read("first.token");
    let wrong = format!("{}AAAAAAAAA", &spent.trim()[..spent.len() - 10]);
    fleet.site.run("ca init --dir other").success();
    let foreign = fleet.site.run("ca token --dir other --name x").success();
    for (token, cause) in [
        (&spent[..], "spent"),
        (&wrong, "unknown"),
        (&foreign, "is not the CA of the token"),
        (&spent[..100], "cut short"),
        ("", "empty"),
    ] {
        fleet.site.write("second.token", token);
        assert_contains(&fleet.enroll("second", "").failure(), &[cause]);
        assert!(!fleet.site.path("hosts/second/tls.crt").exists());
    }
    let line = format!("enroll --ca {} --identity new", fleet.front.address());
    assert_contains(&fleet.site.run(&line).failure(), &["--token-file"]);

    let refused = fleet
        .site
        .run(&format!("{line} --token-file {spent}"))
        .failure();
    assert!(refused.contains("not the token") && !refused.contains("weftls1"));
    let slip = line.replace("--identity new", "--identity ca --token-file first.token");
    assert_contains(&fleet.site.run(&slip).failure(), &["a CA's directory"]);
}

#[test]
fn neither_a_workload_nor_another_ca_under_our_root_is_shown_a_token() {
    let fleet = Fleet::new("");
    fleet.join("workload");
    let seen = Arc::new(Mutex::new(String::new()));
    let record = seen.clone();
    let recorder = Backend::new(move |mut stream| {
        let mut request = [0; 4096];
        let count = stream.read(&mut request)?;
        *record.lock().unwrap() += &String::from_utf8_lossy(&request[..count]);
        stream.write_all(b"HTTP/1.1 304 Not Modified\r\n\r\n")
    });
    let (target, files) = (recorder.address(), identity("hosts/workload"));
    let line = format!("server --disable-authentication --target {target} {files}");
    let workload = fleet.site.start(&line);
    fleet.lead_to(&workload.address);
    fleet.site.write("pod.token", "eyJh.eyJp.c2ln");
    let refused = fleet.enroll("pod", "--cacert root/ca.crt").failure();
    assert_contains(&refused, &["id-kp-cmcRA"]);
    let seen = seen.lock().unwrap().to_lowercase();
    assert!(seen.starts_with("get ") && !seen.contains("authorization"));

    let sibling = "ca intermediate --dir root --name sibling --out sibling";
    fleet.site.run(sibling).success();
    let sibling = serve(&fleet.site, "sibling", "");
    fleet.lead_to(&sibling.address);
    fleet.token("new", "");
    for host in ["new", "workload"] {
        assert_contains(&fleet.enroll(host, "").failure(), &["not our issuing CA"]);
    }
    let refused = fleet.enroll("pod", "--cacert ca/ca.crt").failure();
    assert_contains(&refused, &["not our issuing CA"]);

    // With only the root to go by, the name has to be right.
    let elsewhere = fleet.site.start("ca serve --dir sibling --ip 127.0.0.2");
    fleet.lead_to(&elsewhere.address);
    let refused = fleet.enroll("pod", "--cacert root/ca.crt").failure();
    assert_contains(&refused, &["is not the CA of", "not valid for name"]);

    fleet
        .site
        .run("ca init --dir stranger --name stranger")
        .success();
    let stranger = serve(&fleet.site, "stranger", "");
    fleet.lead_to(&stranger.address);
    let refused = fleet.enroll("pod", "--cacert root/ca.crt").failure();
    assert_contains(&refused, &["is not the CA of", "not a trusted root"]);
}

#[test]
fn the_command_runs_after_each_change_until_it_has_succeeded() {
    let fleet = Fleet::new("");
    fleet.token("web", "");
    let enroll = |flags: &str, command: &str| {
        let mut enroll = (fleet.site).weftls(&format!("enroll {} {flags}", fleet.host("web")));
        enroll.args(["--exec", command]);
        Process::spawn(enroll)
    };
    let copy = "cat $WEFTLS_IDENTITY/ca.crl >> told";
    let runs = || fleet.site.read("told").matches("BEGIN X509 CRL").count();

    let failed = enroll("", "exit 3").finish();
    assert_eq!(failed.code, Some(1));
    assert_contains(&failed.stderr, &["--exec failed", "3"]);
    for _ in 0..2 {
        enroll("", copy).finish().success();
        assert_eq!(runs(), 1);
    }

    let daemon = enroll("--daemon --timed-reload 100ms", copy);
    fleet.site.run("ca crl --dir ca").success();
    eventually("the new list is announced", || runs() == 2);
    daemon.signal(Signal::TERM);
    daemon.finish().success();
}

#[test]
fn the_daemon_waits_for_the_ca_and_then_renews_by_itself() {
    let fleet = Fleet::new("--valid-for 2s --renew-after-expiry 1h");
    fleet.token("web", "");
    fleet.set_down(true);
    let line = format!("enroll --daemon {}", fleet.host("web"));
    let daemon = Process::spawn(fleet.site.weftls(&line));
    eventually("a warning", || daemon.stderr().contains("cannot join yet"));
    fleet.set_down(false);
    let received = || daemon.stderr().matches("certificate received").count();
    eventually("a renewal", || received() >= 2);
}

#[test]
fn files_from_ca_issue_are_taken_over_if_the_ca_allows_it() {
    let fleet = Fleet::new("--renew-unenrolled");
    let issue = "ca issue --dir ca --name old --out hosts/old";
    fleet.site.run(issue).success();
    let first = fleet.certificate("old");
    fleet.enroll("old", "--force").success();
    assert_ne!(fleet.certificate("old"), first);
    assert!(fleet.site.path("hosts/old/tls.key").is_symlink());
}

#[test]
fn the_library_keeps_an_endpoint_up_to_date() {
    let fleet = Fleet::new("");
    let member = |name: &str| {
        fleet.token(name, "");
        let client = Client::builder(fleet.front.address(), fleet.site.path(name))
            .token_file(fleet.site.path(&format!("{name}.token")))
            .interval(std::time::Duration::from_millis(100))
            .start()
            .unwrap();
        let endpoint = Endpoint::builder(client.credentials().unwrap()).build();
        (client, endpoint.unwrap())
    };
    let ((client, orders), (_, billing)) = (member("orders"), member("billing"));
    let _renewal = client.keep_fresh(&orders).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let accept = || {
        let (near, far) = tokio::io::duplex(65536);
        let connecting = billing.connect("orders".try_into().unwrap(), near);
        let (accepted, _) =
            runtime.block_on(async { tokio::join!(orders.accept(far), connecting) });
        accepted.map(drop)
    };
    accept().unwrap();
    let revoke = "ca revoke --dir ca --name billing";
    fleet.site.run(revoke).success();
    let refusal = poll(|| accept().err()).unwrap();
    assert_contains(&refusal.to_string(), &["revoked"]);
}

#[test]
fn the_library_waits_for_a_ca_that_is_down_but_not_for_one_that_refuses() {
    let fleet = Fleet::new("");
    fleet.token("web", "");
    let open = |name: &str| {
        let builder = Client::builder(fleet.front.address(), fleet.site.path(name));
        let builder = builder.interval(std::time::Duration::from_secs(7));
        (builder.token_file(fleet.site.path("web.token")).open()).unwrap()
    };
    let join = |name| {
        let client = open(name);
        thread::spawn(move || client.join_patiently().map(|()| client))
    };
    fleet.set_down(true);
    let joining = join("first");
    eventually("a second attempt", || fleet.front.connections() > 1);
    fleet.set_down(false);
    let client = joining.join().unwrap().unwrap();
    assert!(client.identity().is_some());
    assert_eq!(client.pause().as_secs(), 7);

    let joining = join("second");
    eventually("the refusal", || joining.is_finished());
    assert!(joining.join().unwrap().unwrap_err().is_refusal());

    // A host that has joined starts without the CA.
    fleet.set_down(true);
    let builder = Client::builder(fleet.front.address(), fleet.site.path("first"));
    builder.start().unwrap();
}
