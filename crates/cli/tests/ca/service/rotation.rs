//! The two procedures in docs/guides/fleet.md, command by command.

use super::*;

const OFFLINE_ROOT: [&str; 2] = [
    "init --dir root --name root",
    "intermediate --dir root --name first --out ca",
];

fn subjects(certificates: &[Certificate]) -> Vec<String> {
    let mut subjects = Vec::from_iter(certificates.iter().map(Certificate::subject));
    subjects.sort();
    subjects
}

pub(super) fn the_intermediate_rotates(store: Store) {
    let ca = Ca::made_by(store, &OFFLINE_ROOT);
    let service = ca.serve("--crl root/ca.crl");
    let (old, stolen) = (service.join("--name web"), service.join("--name db"));
    ca.write("early.token", ca.ca("token --name mail"));

    ca.refuses("rotate --to root", &["records of its own"]);
    ca.ca("intermediate --dir root --name second --out next");
    ca.ca("rotate --to next --notice 0s");
    fs::remove_dir_all(ca.path("next")).unwrap();
    let new = service.renew(&old);
    assert_eq!(new.leaf().issuer(), "CN=second");
    service.judge(&old).and(service.judge(&new)).unwrap();
    assert_eq!(service.get(wire::CRLS).lists().len(), 3);

    ca.ca("revoke --name db");
    contains(&service.judge(&stolen).unwrap_err(), &["revoked"]);
    let own = || service.send(None, "GET / HTTP/1.1", b"").server.unwrap();
    eventually("the service moves too", || own().issuer() == "CN=second");

    ca.refuses("retire", &["are valid until", "--force"]);
    let said = ca.ok(&ca.line("retire --force"));
    contains(&said, &["retired CN=first", "no list covers them"]);
    ca.refuses("revoke --name db", &["peers still admit", "CN=first"]);
    assert_eq!(service.get(wire::CRLS).lists().len(), 2);
    assert_eq!(fs::read_dir(ca.path("ca/keys")).unwrap().count(), 2);
    let address = &service.process.address;
    ca.ok(&format!(
        "enroll --ca {address} --identity mail --token-file early.token"
    ));

    ca.ca("revoke --dir root --name first --reason cessation-of-operation");
    eventually("the root's list is passed on", || {
        service.judge(&old).is_err()
    });
    service.judge(&service.renew(&new)).unwrap();
}

pub(super) fn the_old_key_issues_until_hosts_have_the_new_list(store: Store) {
    let ca = Ca::made_by(store, &OFFLINE_ROOT);
    let service = ca.serve("--crl root/ca.crl --valid-for 9s --renew-after-expiry 1h");
    let patient = ca.serve("--crl root/ca.crl");
    let host = patient.join("--name web");
    ca.ca("intermediate --dir root --name second --out next");
    ca.ca("rotate --to next");
    assert_eq!(patient.get(wire::CRLS).lists().len(), 3);
    assert_eq!(patient.renew(&host).leaf().issuer(), "CN=first");
    eventually("a third of a life has passed", || {
        service.renew(&host).leaf().issuer() == "CN=second"
    });

    assert_eq!(patient.renew(&host).leaf().issuer(), "CN=first");
    ca.ca("revoke --dir root --name first");
    eventually("a revoked key issues no more", || {
        patient.renew(&host).leaf().issuer() == "CN=second"
    });
}

pub(super) fn the_root_rotates(store: Store) {
    let ca = Ca::made_by(store, &OFFLINE_ROOT);
    let service = ca.serve("");
    let roots = || subjects(&service.get(wire::CACERTS).roots());
    let old = service.join("--name web");
    ca.write("early.token", ca.ca("token --name mail"));

    ca.ca("init --dir root2 --name root2");
    ca.ca("intermediate --dir root2 --name second --out next");
    ca.refuses("rotate --to next", &["does not know the root"]);
    ca.refuses("link --root root2/ca.crt --out link.crt", &["only a root"]);
    ca.ca("init --dir stranger");
    ca.ca("link --dir stranger --root root2/ca.crt --out forged.crt");
    ca.refuses("announce --link forged.crt", &["no new root"]);
    assert_eq!(roots(), ["CN=root"]);

    ca.ca("link --dir root --root root2/ca.crt --out link.crt");
    ca.ca("announce --link link.crt");
    let trusted = [ca.leaf("root/ca.crt")];
    let vouched = service.get(wire::CACERTS).vouched_roots(&trusted);
    assert_eq!(subjects(&vouched), ["CN=root", "CN=root2"]);
    assert_eq!(service.renew(&old).leaf().issuer(), "CN=first");

    ca.refuses("rotate --to next", &["may not have reached everyone"]);
    ca.trust(&["root", "root2"]);
    ca.ca("rotate --to next --notice 0s");
    let new = service.renew(&old);
    service.judge(&old).and(service.judge(&new)).unwrap();

    ca.ca("retire --force");
    assert_eq!(roots(), ["CN=root2"]);
    assert!(service.judge(&old).is_err());
    // A holder that slept through it all, and a token from before, still find their way.
    service.judge(&service.renew(&old)).unwrap();
    let own = || service.send(None, "GET / HTTP/1.1", b"").server.unwrap();
    eventually("the service moves too", || own().issuer() == "CN=second");
    let address = &service.process.address;
    ca.ok(&format!(
        "enroll --ca {address} --identity mail --token-file early.token"
    ));
    assert_eq!(ca.read("mail/ca.crt"), ca.read("root2/ca.crt"));
}
