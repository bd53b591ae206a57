//! What only a shared store has to get right.

use super::*;

mod servers;

/// Makes a replica's directory from some of the CA's files.
fn copy(ca: &Ca, to: &str, files: &[&str]) {
    fs::create_dir(ca.path(to)).unwrap();
    for file in files {
        fs::copy(ca.path("ca").join(file), ca.path(to).join(file)).unwrap();
    }
}

#[test]
#[ignore = "needs the database that WEFTLS_POSTGRES names"]
fn no_copy_of_the_key_starts_afresh_in_postgresql() {
    let commands = [
        "init --dir root",
        "intermediate --dir root --name first --out ca",
        "issue --name db --out db",
    ];
    let mut ca = Ca::made_by(Store::Directory, &commands);
    copy(&ca, "bare", &["ca.crt", "ca.key"]);
    copy(&ca, "early", &["ca.crt", "ca.key", "ca.crl"]);
    ca.ca("revoke --name db");
    ca.ca("intermediate --dir root --name second --out next");

    ca.store = Store::Postgres.url();
    ca.refuses("list --dir bare", &["copy of its key"]);
    ca.ca("issue --dir early --name web --out web");
    ca.ca("revoke --dir early --name web");
    ca.refuses("list", &["weftls ca migrate"]);
    ca.ca("migrate");
    let known = ca.ca("list");
    assert_eq!(known.matches(" revoked ").count(), 2);

    ca.ca("rotate --to next");
    copy(&ca, "late", &["ca.crt", "ca.key"]);
    for directory in ["bare", "late", "next"] {
        assert_eq!(ca.ca(&format!("list --dir {directory}")), known);
    }
    ca.ca("rotate --dir bare --to next");
}

#[test]
#[ignore = "needs the database that WEFTLS_POSTGRES names"]
fn a_replica_with_a_retired_key_issues_nothing_in_postgresql() {
    let commands = [
        "init --dir root",
        "intermediate --dir root --name first --out ca",
        "intermediate --dir root --name second --out next",
    ];
    let ca = Ca::made_by(Store::Postgres, &commands);
    let token = ca.ca("token --name web --uses 2");
    copy(&ca, "stale", &["ca.crt", "ca.key"]);
    let replica = ca.serve("--dir stale");
    replica.enrol(&token, &request(&key())).leaf();

    ca.ca("rotate --to next");
    ca.ca("retire --force");
    // Serving this makes the replica catch up with the store.
    replica.get(wire::CACERTS);
    let reply = replica.enrol(&token, &request(&key()));
    reply.is_refusal(503, "its log says why");
    replica.process.log("cannot issue", "has been retired");
}

#[test]
#[ignore = "needs the database that WEFTLS_POSTGRES names"]
fn a_directory_moves_whole_in_postgresql() {
    let mut ca = Ca::new(Store::Directory);
    let (holder, stolen, token, spent) = {
        let service = ca.serve("");
        let spent = ca.ca("token --name mail");
        service.enrol(&spent, &request(&key())).leaf();
        let token = ca.ca("token --name new");
        (
            service.join("--name web"),
            service.join("--name db"),
            token,
            spent,
        )
    };
    ca.ca("revoke --name db");
    let state = |ca: &Ca| ["list --json", "tokens", "bar"].map(|command| ca.ca(command));
    let before = state(&ca);

    ca.store = Store::Postgres.url();
    ca.refuses("list", &["weftls ca migrate"]);
    contains(&ca.ca("migrate"), &["4 certificate(s)"]);
    assert_eq!(state(&ca), before);
    ca.refuses("migrate", &["already has"]);
    ca.fails("ca revoke --dir ca --name web", &["--store"]);
    let elsewhere = ca
        .line("serve --listen 127.0.0.1:0")
        .trim_end()
        .trim_end_matches("weftls")
        .to_owned()
        + "postgres";
    ca.fails(&elsewhere, &["but not to this one"]);

    let service = ca.serve("");
    service.renew(&holder);
    service.try_renew(&stolen).is_refusal(403, "revoked");
    service
        .enrol(&spent, &request(&key()))
        .is_refusal(401, "spent");
    service.enrol(&token, &request(&key())).leaf();
}

#[test]
#[ignore = "needs the database that WEFTLS_POSTGRES names"]
fn replicas_rotate_one_after_the_other_in_postgresql() {
    let commands = [
        "init --dir root",
        "intermediate --dir root --name first --out ca",
    ];
    let ca = Ca::made_by(Store::Postgres, &commands);
    copy(&ca, "other", &["ca.crt", "ca.key"]);
    let (ahead, behind) = (ca.serve(""), ca.serve("--dir other"));
    ca.ca("intermediate --dir root --name second --out next");
    ca.ca("rotate --to next --notice 0s");
    let new = ahead.renew(&behind.join("--name web"));
    assert_eq!(behind.renew(&new).leaf().issuer(), "CN=first");
    behind.judge(&new).unwrap();

    // It lacks the new key, so the other replica has to finish the job.
    ca.ca("revoke --dir other --name web");
    ahead.try_renew(&new).is_refusal(403, "revoked");
    eventually("both lists name it", || behind.judge(&new).is_err());

    ca.refuses("retire --dir other --force", &["rotate"]);
    ca.ca("retire --force");
    eventually("it stands down", || behind.process.status().0 == 503);
    assert!(!behind.process.is_serving());
    ca.refuses("crl --dir other", &["has been retired"]);
    ca.ca("rotate --dir other --to next");
    eventually("it is back", || behind.process.status().0 == 200);
    assert_eq!(behind.join("--name db").leaf().issuer(), "CN=second");
}

#[test]
#[ignore = "needs the database that WEFTLS_POSTGRES names"]
fn an_outage_stops_issuing_but_not_the_lists_in_postgresql() {
    let mut ca = Ca::new(Store::Postgres);
    let url = ca.store.clone().unwrap();
    let sql = |statement: &str| {
        let mut psql = Command::new(std::env::var("WEFTLS_PSQL").unwrap());
        succeeded(
            statement,
            psql.args([&url, "-c", statement]).output().unwrap(),
        );
    };
    // A role that may not create tables is enough, once there is one.
    let role = format!("ca_{}", std::process::id());
    sql(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'hush-hush'; GRANT ALL ON weftls_ca TO {role}"
    ));
    let host = url.split_once('@').unwrap().1;
    ca.store = Some(format!("postgres://{role}:hush-hush@{host}"));
    let service = ca.serve("");
    let (holder, stolen) = (service.join("--name web"), service.join("--name db"));
    ca.ca("revoke --name db");
    assert!(service.judge(&stolen).is_err());

    sql(&format!("ALTER ROLE {role} NOLOGIN"));
    sql(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'"
    ));
    eventually("the status shows it", || service.process.status().0 == 503);
    service
        .try_renew(&holder)
        .is_refusal(503, "its log says why");
    contains(&service.judge(&stolen).unwrap_err(), &["revoked"]);
    ca.refuses("list", &["PostgreSQL", "not permitted to log in"]);

    sql(&format!("ALTER ROLE {role} LOGIN"));
    eventually("it recovers", || service.process.status().0 == 200);
    service.renew(&holder);
    assert!(!service.process.process.stderr().contains("hush-hush"));
}

#[test]
#[ignore = "needs the database that WEFTLS_POSTGRES names"]
fn tls_is_verified_in_postgresql() {
    let mut ca = Ca::new(Store::Postgres);
    let root = std::env::var("WEFTLS_POSTGRES_CACERT").unwrap();
    ca.ca(&format!("list --store-cacert {root}"));
    ca.refuses(
        "list --store-cacert ca/ca.crt",
        &["invalid peer certificate"],
    );
    ca.store = ca.store.take().map(|url| url + "?sslmode=verify-full");
    ca.refuses("list", &["PostgreSQL", "certificate"]);
}

#[test]
fn a_bad_url_is_wrong_usage_and_is_not_repeated() {
    let shell = Shell::with_ca();
    for url in ["redis://:hush@host", "postgres://me:hush@host:port/db"] {
        let output = shell.run(&format!("ca list --dir ca --store {url}"));
        assert_eq!(output.status.code(), Some(2));
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hush"));
    }
}

#[test]
fn a_password_in_the_wrong_place_is_not_repeated() {
    let shell = Shell::with_ca();
    shell.write("routes.toml", "[client.a]\ntarget = 'redis://:hush@db'\n");
    let before = shell.snapshot("");
    for line in [
        "ca list --dir postgres://me:hush@db/ca",
        "ca init --dir=postgresql://me:hush@db/ca",
        "ca issue --dir ca --out a --name POSTGRES://me:hush@db",
        "ca list --dir ca postgres://db?password=hush",
        "ca list --dir ca --store host=db password=hush",
        "ca list --dir ca --store postgres://me:a hush@db",
        "ca list --dir ca --store postgres://me:a@hush@db",
        "ca list --dir ca me:hush@db",
        "ca postgres://me:hush@db",
        "keydist --listen redis://:hush@db",
        "keydist --listen 127.0.0.1:0 --store-size :hush@db",
        "keydist --listen 127.0.0.1:0 --store redis://:hush/db",
        "inspect rediss://hush@db",
        "inspect --store=redis://:hush@db",
        "run --config routes.toml",
        // By the variable below.
        "verify web/tls.crt",
    ] {
        let mut command = shell.command(WEFTLS);
        command.env("CACERT_PATH", "postgres://me:hush@db/ca");
        let output = command.args(line.split(' ')).output().unwrap();
        assert!(!output.status.success(), "{line}");
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.is_empty() && !text.contains("hush"), "{line}: {text}");
    }
    assert!(shell.snapshot("") == before);
}

#[test]
#[ignore = "needs the database that WEFTLS_POSTGRES names"]
fn a_new_replica_with_the_next_key_waits_for_the_rotation_in_postgresql() {
    let ca = Ca::new(Store::Postgres);
    // Tests share the database, and the scratch folder's name is their own.
    let name = ca.path("").display().to_string();
    let init = |dir: &str, from: &str| {
        format!("init --if-absent --dir {dir} --from {from} --replica-of {name}")
    };
    ca.ca("intermediate --name next --out next");
    ca.ca(&init("ca", "next"));
    ca.ca("token --name web");
    ca.refuses(&init("added", "next"), &["separate CA", "ca rotate"]);
    assert!(!ca.path("added").exists());

    ca.ca("rotate --to next");
    ca.ca(&init("ca", "next"));
    ca.ca(&init("added", "next"));
    contains(&ca.ca("tokens --dir added"), &["CN=web"]);
}
