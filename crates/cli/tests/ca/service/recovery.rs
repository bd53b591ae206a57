//! Restores and outages, with a real service.

use super::*;

/// Copies all the records of the CA, and returns what puts them back.
fn back_up(ca: &Ca) -> impl FnOnce() {
    let files = ca.snapshot("ca");
    let psql = |statements: String| {
        if let Some(url) = &ca.store {
            let mut psql = ca.command(std::env::var("WEFTLS_PSQL").unwrap());
            succeeded(
                "psql",
                psql.args([url, "-c", &statements]).output().unwrap(),
            );
        }
    };
    let id = hex::encode(online::key_hash(&ca.leaf("ca/ca.crt")));
    let (rows, copy) = (
        format!("weftls_ca WHERE ca = '{id}'"),
        format!("backup_{id:.16}"),
    );
    psql(format!("CREATE TABLE {copy} AS SELECT * FROM {rows}"));
    move || {
        psql(format!(
            "DELETE FROM {rows}; INSERT INTO weftls_ca SELECT * FROM {copy}; DROP TABLE {copy}"
        ));
        fs::remove_dir_all(ca.path("ca")).unwrap();
        for (path, contents) in files {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
    }
}

pub(super) fn hosts_go_on_after_a_restore(store: Store) {
    let ca = Ca::new(store);
    let service = ca.serve("");
    let (host, thief) = (service.join("--name web"), service.join("--name thief"));
    service.process.await_metric("ca_store_up", 1.0);
    let restore = back_up(&ca);
    let (host, thief) = (service.renew(&host), service.renew(&thief));
    let newcomer = service.join("--name new");
    drop(service);
    restore();

    let service = ca.serve("");
    service
        .try_renew(&host)
        .is_refusal(403, "weftls ca recover");
    service
        .process
        .log("check the CA's records", "restored from a backup");
    ca.ca("revoke --name thief");
    contains(
        &service.judge(&thief).unwrap_err(),
        &["revoked with its name"],
    );

    ca.ca("recover");
    let adopted = [&host, &newcomer].map(|holder| service.renew(holder));
    service.try_renew(&thief).is_refusal(403, "revoked");
    contains(&ca.ca("list --json"), &[r#""adopted":true"#]);
    ca.ca("revoke --adopted");
    assert!(adopted.iter().all(|holder| service.judge(holder).is_err()));
}

pub(super) fn hosts_come_back_after_an_outage(store: Store) {
    let ca = Ca::new(store);
    let service = ca.serve("--valid-for 1s");
    let discarded = service.join("--name discarded");
    let has_expired = |name| ca.states(name) == ["expired"];
    eventually("it expires while the CA serves", || {
        has_expired("discarded")
    });
    service.outlast_stalls();
    // This one lives long enough for a busy machine to stop the service before, and start it after.
    let host = ca.serve("--valid-for 8s").join("--name web");
    drop(service);
    eventually("it expires during the outage", || has_expired("web"));

    let service = ca.serve("");
    service.renew(&host);
    service
        .try_renew(&discarded)
        .is_refusal(403, "too long ago");
}

#[test]
#[ignore = "needs WEFTLS_RELEASED, and the database that WEFTLS_POSTGRES names"]
fn replicas_upgrade_one_at_a_time_in_postgresql() {
    let (ca, released) = (
        Ca::new(Store::Postgres),
        std::env::var("WEFTLS_RELEASED").unwrap(),
    );
    let run_released = |command: &str| {
        let mut program = ca.command(&released);
        program
            .args(ca.line(command).split_whitespace())
            .output()
            .unwrap()
    };
    fs::remove_dir_all(ca.path("ca")).unwrap();
    succeeded("init", run_released("init --name root"));
    ca.trust(&["ca"]);
    let (old, new) = (ca.serve_with(&released, ""), ca.serve(""));
    let host = old.renew(&new.renew(&old.join("--name web")));
    let stolen = [new.join("--name db"), old.join("--name mail")];
    ca.ca("revoke --name db");
    succeeded("revoke", run_released("revoke --name mail"));
    for (replica, holder) in [&old, &new].into_iter().zip(&stolen) {
        replica.try_renew(holder).is_refusal(403, "revoked");
    }

    drop(old);
    contains(&ca.ca("upgrade"), &["now have format 2"]);
    contains(
        &String::from_utf8_lossy(&run_released("list").stderr),
        &["a newer one"],
    );
    new.judge(&new.renew(&host)).unwrap();
    assert!(stolen.iter().all(|holder| new.judge(holder).is_err()));
}
