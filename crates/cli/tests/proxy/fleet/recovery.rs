//! Restored directories, wrong clocks and outages, as a host lives through them.

use std::fs;

use rustix::process::Signal;

use super::*;

#[test]
fn a_host_outlasts_the_lists_of_a_restored_ca_and_hands_its_own_back() {
    let fleet = Fleet::new("");
    for name in ["orders", "thief", "other"] {
        fleet.join(name);
    }
    fleet.shell("cp -a ca backup");
    fleet.ca("revoke --name thief");
    fleet.enroll("orders", "").success();

    // Each side now knows of a revocation that the other does not.
    let revoke = "ca revoke --dir backup --name other";
    fleet.site.run(revoke).success();
    fleet.site.run("ca crl --dir backup").success();
    let restored = serve(&fleet.site, "backup", "");
    fleet.lead_to(&restored.address);
    let server = fleet.server("orders", "");
    server.log("revocation list handed back", "CN=issuer-1");
    eventually("both count", || !fleet.admits(&server, "other"));
    assert!(!fleet.admits(&server, "thief"));
    assert_contains(&fleet.enroll("thief", "--force").failure(), &["revoked"]);
    eventually("one list has them all", || {
        let lists = fleet.site.read("hosts/orders/ca.crl");
        lists.matches("BEGIN").count() == 1
    });
}

#[test]
fn the_steps_for_a_stolen_key_undo_a_forged_list_and_cost_no_token() {
    let fleet = Fleet::new("--crl root/ca.crl");
    fleet.shell("cp -a ca backup");
    let (server, client) = fleet.pair("");
    fleet.shell("rm orders.token billing.token && cp -a ca stolen && cp ca/ca.crt old.crt");
    let run = |line| fleet.site.run(line).success();
    run("ca revoke --dir stolen --name billing");
    let impostor = serve(&fleet.site, "stolen", "");
    fleet.lead_to(&impostor.address);
    eventually("the forgery", || !fleet.admits(&server, "billing"));
    // Either host could hand the list back.
    client.process.signal(Signal::STOP);
    fleet.lead_to(&fleet.service.address);
    fleet.service.log("merging a revocation list", "orders");
    server.log("revocation list handed back", "");
    client.process.signal(Signal::CONT);

    fleet.service.process.signal(Signal::KILL);
    fleet.shell("rm -r ca/ca.crl ca/revocations ca/bars && cp backup/ca.crl ca");
    run("ca intermediate --dir root --name issuer-2 --out issuer-2");
    fleet.ca("rotate --to issuer-2 --notice 0s");
    run("ca revoke --dir root --cert old.crt");
    let rotated = serve(&fleet.site, "ca", "--crl root/ca.crl");
    fleet.lead_to(&rotated.address);
    for (proxy, name) in [(&server, "orders"), (&client, "billing")] {
        eventually("a renewal", || {
            proxy.reload();
            fleet.certificate(name).issuer() == "CN=issuer-2"
        });
    }
    eventually("traffic", || works(&client));
    assert!(fleet.ca("bar").is_empty() && !fleet.ca("list").contains("revoked"));
}

#[test]
fn a_restored_directory_takes_nothing_from_a_running_host() {
    let fleet = Fleet::new("");
    fleet.join("thief");
    let server = fleet.server("orders", "");
    fleet.shell("cp -a hosts/orders linked && cp -rL hosts/orders flat");
    fleet.enroll("orders", "--force").success();
    fleet.ca("revoke --name thief");
    eventually("the revocation", || !fleet.admits(&server, "thief"));
    let state =
        || ["tls.crt", "ca.crl"].map(|name| fleet.site.read(&format!("hosts/orders/{name}")));
    let before = state();

    fleet.set_down(true);
    for restore in [
        "rm -r hosts/orders && cp -a linked hosts/orders",
        "rm -r hosts/orders && cp -a flat hosts/orders",
        "cp flat/tls.* flat/ca.* hosts/orders",
    ] {
        server.process.signal(Signal::STOP);
        fleet.shell(restore);
        server.process.signal(Signal::CONT);
        server.reload();
        eventually("it is saved again", || state() == before);
        assert!(!fleet.admits(&server, "thief"), "{restore}");
    }
}

#[test]
fn a_copy_that_followed_links_saves_again() {
    let fleet = Fleet::new("");
    fleet.token("web", "");
    fleet.enroll("web", "--exec true").success();
    for (name, copy) in [
        ("flat", "cp -rL hosts/web hosts/flat"),
        (
            "half",
            "cp -a hosts/web hosts/half && rm hosts/half/current && cp -rL hosts/web/current hosts/half",
        ),
    ] {
        fleet.shell(copy);
        let before = fleet.certificate(name);
        fleet.enroll(name, "--force --exec true").success();
        assert_ne!(fleet.certificate(name), before);
        let entries = fs::read_dir(fleet.site.path(&format!("hosts/{name}"))).unwrap();
        let folders = entries.filter(|entry| entry.as_ref().unwrap().file_type().unwrap().is_dir());
        assert_eq!(folders.count(), 1, "no old key is left");
    }
}

#[test]
fn a_host_comes_back_after_an_outage_that_outlasts_its_certificate() {
    let fleet = Fleet::new("--valid-for 4s");
    let server = fleet.server("orders", "");
    fs::remove_file(fleet.site.path("orders.token")).unwrap();
    fleet.service.process.signal(Signal::KILL);
    eventually("it expires", || server.status().0 == 503);
    let returned = serve(&fleet.site, "ca", "--valid-for 1h");
    fleet.lead_to(&returned.address);
    eventually("it is back", || server.status().0 == 200);
}

#[test]
#[ignore = "needs libfaketime"]
fn a_host_with_a_wrong_clock_waits_until_that_is_set() {
    let fleet = Fleet::new("");
    fleet.join("old");
    fleet.token("new", "");
    let libraries = fs::read_dir("/usr/lib").unwrap();
    let mut libraries =
        libraries.map(|dir| dir.unwrap().path().join("faketime/libfaketimeMT.so.1"));
    let library = libraries.find(|path| path.exists()).unwrap();
    for (name, offset) in [("old", "-50y"), ("old", "+3d"), ("new", "-50y")] {
        fleet.site.write("clock", offset);
        let line = format!("enroll --daemon --timed-reload 10ms {}", fleet.host(name));
        let mut command = fleet.site.weftls(&line);
        command.env("LD_PRELOAD", &library);
        command.env("FAKETIME_TIMESTAMP_FILE", fleet.site.path("clock"));
        command.envs(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC"].map(|key| (key, "1")));
        let connections = fleet.front.connections();
        let daemon = Process::spawn(command);
        eventually("a warning", || {
            daemon.stderr().contains("this host's clock")
        });
        fleet.ca("crl");
        thread::sleep(std::time::Duration::from_secs(1));
        assert!(fleet.front.connections() <= connections + 4, "it backs off");

        fleet.site.write("clock.new", "+0");
        fs::rename(fleet.site.path("clock.new"), fleet.site.path("clock")).unwrap();
        let lists = fleet.site.path(&format!("hosts/{name}/ca.crl"));
        eventually("it catches up", || {
            fs::read_to_string(&lists).is_ok_and(|lists| lists == fleet.site.read("ca/ca.crl"))
        });
    }
}
