//! The service when its process or its disk fails.

use rustix::process::Signal;

use super::*;
use crate::proxy::support::connect;

pub(super) fn a_killed_service_locks_nobody_out(store: Store) {
    let ca = Ca::new(store);
    let token = ca.ca("token --name web --uses 8");
    let bodies = Vec::from_iter((0..8).map(|_| request(&key())));
    let doomed = ca.serve("");
    let stolen = doomed.join("--name db");
    ca.ca("revoke --name db");
    let before = thread::scope(|scope| {
        let racers = bodies
            .iter()
            .map(|body| scope.spawn(|| doomed.enrol(&token, body)));
        let racers = Vec::from_iter(racers);
        eventually("all have connected, and one has joined", || {
            let logs = |message| doomed.process.logs(message).len();
            logs("connection") >= 10 && logs("certificate issued") >= 3
        });
        doomed.process.process.signal(Signal::KILL);
        Vec::from_iter(racers.into_iter().map(|it| it.join().unwrap()))
    });

    let service = ca.serve("");
    for (body, before) in bodies.iter().zip(before) {
        let leaf = service.enrol(&token, body).leaf();
        assert!(before.status != 200 || before.leaf() == leaf);
    }
    assert_eq!(ca.states("web").len(), 8);
    service.try_renew(&stolen).is_refusal(403, "revoked");
}

#[test]
fn a_store_that_takes_nothing_spends_nothing_and_shows_in_the_status() {
    let ca = Ca::new(Store::Directory);
    let service = ca.serve("");
    let (token, body) = (ca.ca("token --name web"), request(&key()));
    let stolen = service.join("--name db");
    ca.ca("revoke --name db");

    // The token's entry can be staged, and then the record's cannot.
    fs::rename(ca.path("ca/issued"), ca.path("issued")).unwrap();
    std::os::unix::fs::symlink("nowhere", ca.path("ca/issued")).unwrap();
    let failed = service.enrol(&token, &body);
    failed.is_refusal(503, "its log says why");
    service.process.log("cannot issue", "ca/issued");
    eventually("the status shows it", || service.process.status().0 == 503);
    assert!(service.process.is_serving());
    contains(&service.judge(&stolen).unwrap_err(), &["revoked"]);
    contains(&ca.ca("tokens"), &["0/1 used"]);

    fs::remove_file(ca.path("ca/issued")).unwrap();
    fs::rename(ca.path("issued"), ca.path("ca/issued")).unwrap();
    eventually("it recovers", || service.process.status().0 == 200);
    service.enrol(&token, &body).leaf();
}

#[test]
fn idle_strangers_give_way_and_the_drain_ends() {
    let ca = Ca::new(Store::Directory);
    let service = ca.serve("--max-concurrent-conns 2");
    let trust = weftls::Credentials::new(Trust::from_file(ca.path("roots.pem")).unwrap());
    let config = weftls::Endpoint::builder(trust)
        .build()
        .unwrap()
        .client_config();
    let config = std::sync::Arc::new(config);
    let idle = [(); 2].map(|()| {
        let name = "localhost".try_into().unwrap();
        let mut tls = weftls::rustls::ClientConnection::new(config.clone(), name).unwrap();
        let mut socket = connect(&service.process.address);
        tls.complete_io(&mut socket).unwrap();
        socket
    });
    eventually("both are in", || {
        service.process.logs("connection").len() == 2
    });
    service.join("--name web");
    drop(idle);
    service.process.process.signal(Signal::TERM);
    service.process.process.finish().success();
}

#[test]
fn checking_the_settings_changes_nothing() {
    let ca = Ca::new(Store::Directory);
    let before = ca.snapshot("");
    ca.ca("serve --listen 127.0.0.1:0 --renew-after-expiry 1y --check");
    ca.refuses(
        "serve --listen 127.0.0.1:0 --crl none.crl --check",
        &["none.crl"],
    );
    assert!(ca.snapshot("") == before);
}

/// A link to itself cannot be read, even by root.
#[test]
fn a_bar_that_cannot_be_read_does_not_count_as_lifted() {
    let ca = Ca::new(Store::Directory);
    let service = ca.serve("");
    let token = ca.ca("token --name web --uses 2");
    service.enrol(&token, &request(&key())).leaf();
    ca.ca("revoke --name web");

    let bars = ca.path("ca/bars");
    let files = fs::read_dir(&bars).unwrap().map(|it| it.unwrap().path());
    for (index, path) in Vec::from_iter(files.chain([bars])).iter().enumerate() {
        fs::rename(path, ca.path(&format!("moved-{index}"))).unwrap();
        std::os::unix::fs::symlink(path, path).unwrap();
        assert_eq!(service.enrol(&token, &request(&key())).status, 503);
    }
    ca.refuses("bar", &["ca/bars"]);
}

#[test]
fn a_slow_store_is_told_of_the_services_certificate_once() {
    let ca = Ca::new(Store::Directory);
    // The lock makes the start and the first refresh meet about every other time.
    for _ in 0..6 {
        let lock = fs::File::create(ca.path("ca/lock.tokens")).unwrap();
        lock.lock().unwrap();
        thread::spawn(move || {
            thread::sleep(std::time::Duration::from_secs(1));
            drop(lock);
        });
        let service = ca.serve("");
        let joined = service.join("--name web").leaf().serial();
        service.process.log("certificate issued", &joined);
        let lines = service.process.logs("certificate issued");
        let who: Vec<_> = lines.iter().map(|line| &line["who"]).collect();
        assert!(who.len() == 2 && who[0] == "the service itself", "{who:?}");
    }
}
