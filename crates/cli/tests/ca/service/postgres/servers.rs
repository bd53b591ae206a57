//! Failover and TLS, on database servers that each test starts for itself.

use std::net::{Shutdown, TcpListener};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::{env, io};

use rustix::process::{Signal, geteuid};
use weftls_ca::directory::{Lock, Store as _};
use weftls_ca::postgres::Postgres;

use super::*;
use crate::proxy::support::{Backend, Process, connect};

#[test]
#[ignore = "needs PostgreSQL in WEFTLS_PEERS"]
fn a_promoted_standby_takes_over_from_a_silent_primary() {
    let machine = Machine::new();
    let primary = machine.start("db", "");
    let port = primary.port;
    machine.run(&format!(
        "pg_basebackup -h 127.0.0.1 -p {port} -U ca -D standby -R -N -c fast"
    ));
    let standby = machine.start("standby", "");
    primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
    primary.sql("SELECT pg_reload_conf()");
    eventually("replication is synchronous", || {
        primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
    });
    let cable = Cable::to(&primary);
    let (old, new) = (cable.relay.address(), format!("127.0.0.1:{}", standby.port));

    // A standby that comes first is passed over, unless it is asked for.
    let mut ca = Ca::new(Store::Directory);
    ca.store = Some(format!("postgres://ca@{new},{old}/postgres"));
    let spent = ca.ca("token --name mail");
    let reading = format!("postgres://ca@{new}/postgres?target_session_attrs=read-only");
    eventually("the standby has the token", || {
        let output = ca.run(&format!("ca tokens --dir ca --store {reading}"));
        String::from_utf8_lossy(&output.stdout).contains("mail")
    });

    ca.store = Some(format!("postgres://ca@{old},{new}/postgres"));
    let service = ca.serve("");
    service.enrol(&spent, &request(&key())).leaf();
    let (holder, stolen) = (service.join("--name web"), service.join("--name db"));
    ca.ca("revoke --name db");
    // Fill the pool. To wait for each of these in turn would outlast the test's patience.
    let lock = "BEGIN; LOCK weftls_ca IN EXCLUSIVE MODE; SELECT 'held';\n";
    let mut psql = Process::spawn(primary.psql());
    psql.type_in(lock);
    psql.announced("hel");
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| service.try_renew(&holder));
        }
        let waiting = "SELECT count(*) >= 12 FROM pg_locks WHERE NOT granted";
        eventually("the renewals wait", || primary.sql(waiting) == "t");
        drop(psql);
    });

    cable.is_cut.store(true, Ordering::Relaxed);
    assert_eq!(standby.sql("SELECT pg_promote()"), "t");
    eventually("the CA notices", || {
        !service.process.logs("cannot read the store").is_empty()
    });
    service.renew(&holder);
    eventually("it is ready", || service.process.status().0 == 200);
    assert_eq!(service.process.logs("cannot issue").len(), 0);
    service.try_renew(&stolen).is_refusal(403, "revoked");
    let again = service.enrol(&spent, &request(&key()));
    again.is_refusal(401, "spent");
    ca.ca("revoke --name web");
    service.try_renew(&holder).is_refusal(403, "revoked");
}

#[test]
#[ignore = "needs PostgreSQL in WEFTLS_PEERS"]
fn a_lock_is_waited_for_only_while_the_server_answers() {
    let machine = Machine::new();
    let server = machine.start("db", "");
    let cable = Cable::to(&server);
    let [direct, relayed] = [&format!("127.0.0.1:{}", server.port), cable.relay.address()]
        .map(|host| Postgres::new(&format!("postgres://ca@{host}/postgres"), None).unwrap());
    let (ended, outcomes) = mpsc::channel();
    let wait = || ended.send(relayed.begin("ca", Lock::Issue).map(drop));
    let has_tried = |times| {
        let log = server.process.stderr();
        log.matches("due to lock timeout").count() >= times
    };
    thread::scope(|scope| {
        let revoker = direct.begin("ca", Lock::Revoke).unwrap();
        scope.spawn(wait);
        eventually("the first try ends", || has_tried(1));
        drop(revoker);
        outcomes.recv().unwrap().unwrap();

        let _revoker = direct.begin("ca", Lock::Revoke).unwrap();
        scope.spawn(wait);
        let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        eventually("it waits", || server.sql(waiting) == "1");
        cable.is_cut.store(true, Ordering::Relaxed);
        let outcome = outcomes.recv_timeout(crate::proxy::support::DEADLINE);
        contains(&outcome.unwrap().unwrap_err().to_string(), &["no answer"]);
    });
}

#[test]
#[ignore = "needs PostgreSQL and OpenSSL in WEFTLS_PEERS"]
fn libpqs_tls_settings_work_and_no_mode_skips_a_check() {
    let machine = Machine::new();
    for name in ["localhost", "ca", "other"] {
        let files = format!("-out {name}.crt -keyout {name}.key -subj /CN={name}");
        machine.run(&format!("openssl req -new -x509 -noenc {files}"));
    }
    machine.run("openssl pkcs8 -topk8 -in ca.key -out locked.key -passout pass:hush");
    machine.0.write(
        "db/pg_hba.conf",
        "hostssl all all 127.0.0.1/32 cert\nlocal all all trust\n",
    );
    let folder = machine.0.path("").display().to_string();
    let server = machine.start(
        "db",
        &format!(
            "-k {folder} -c ssl=on -c ssl_max_protocol_version=TLSv1.2 -c ssl_ca_file=../ca.crt \
             -c ssl_cert_file=../localhost.crt -c ssl_key_file=../localhost.key"
        ),
    );
    let mut ca = Ca::new(Store::Directory);
    let url = |settings: &str| {
        let (port, settings) = (server.port, settings.replace('~', &folder));
        Some(format!(
            "postgres://ca@localhost:{port}/postgres?{settings}"
        ))
    };
    let ours = "sslcert=~ca.crt&sslkey=~ca.key";
    for mode in ["allow", "prefer", "require", "verify-ca", "verify-full"] {
        ca.store = url(&format!("sslmode={mode}&{ours}&sslrootcert=~localhost.crt"));
        ca.ca("list");
        ca.store = url(&format!("sslmode={mode}&{ours}&sslrootcert=~other.crt"));
        ca.refuses("list", &["invalid peer certificate"]);
        let elsewhere = "sslrootcert=~localhost.crt&host=db.test&hostaddr=127.0.0.1";
        ca.store = url(&format!("sslmode={mode}&{ours}&{elsewhere}"));
        ca.refuses("list", &["not valid for name"]);
    }
    ca.store = url("sslcert=~ca.crt&sslkey=~locked.key&sslpassword=hush");
    ca.ca(&format!("list --store-cacert {folder}localhost.crt"));
    ca.store = url("sslmode=require&sslrootcert=~localhost.crt&host=~");
    ca.ca("list");

    let newest = format!("{ours}&sslrootcert=~localhost.crt&ssl_min_protocol_version=TLSv1.3");
    for (settings, cause) in [
        (newest.as_str(), "ProtocolVersion"),
        ("sslrootcert=~localhost.crt", "valid client certificate"),
        ("sslmode=disable", "no encryption"),
    ] {
        ca.store = url(settings);
        ca.refuses("list", &[cause]);
    }
}

/// A folder with a fresh database in `db`, in which the role `ca` needs no password.
struct Machine(Shell);

impl Machine {
    fn new() -> Self {
        let machine = Self(Shell::new());
        if geteuid().is_root() {
            chown(machine.0.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        fs::set_permissions(machine.0.path(""), PermissionsExt::from_mode(0o700)).unwrap();
        machine.run("initdb -D db -U ca -A trust --no-sync --no-locale");
        machine
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let peers = PathBuf::from(env::var_os("WEFTLS_PEERS").expect("WEFTLS_PEERS is not set"));
        let mut command = self.0.command(peers.join(words.next().unwrap()));
        command.args(words).env_clear();
        // PostgreSQL refuses to run as root.
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    #[track_caller]
    fn run(&self, line: &str) {
        succeeded(line, self.command(line).output().unwrap());
    }

    fn start(&self, folder: &str, flags: &str) -> Server<'_> {
        // It cannot choose its own port, and another process may take the one that we found.
        for _ in 0..10 {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
            let port = port.unwrap().port();
            let place = format!("-D {folder} -h 127.0.0.1 -p {port} --unix_socket_directories=");
            let mut process = Process::spawn(self.command(&format!("postgres -F {place} {flags}")));
            eventually("PostgreSQL starts", || {
                process.stderr().contains("ready to accept") || !process.is_running()
            });
            if process.is_running() {
                let machine = self;
                return Server {
                    machine,
                    process,
                    port,
                };
            }
            contains(&process.stderr(), &["already in use"]);
        }
        panic!("PostgreSQL finds no port");
    }
}

struct Server<'a> {
    machine: &'a Machine,
    process: Process,
    port: u16,
}

impl Server<'_> {
    fn psql(&self) -> Command {
        let port = self.port;
        (self.machine).command(&format!("psql -XAtq -h 127.0.0.1 -p {port} -U ca postgres"))
    }

    #[track_caller]
    fn sql(&self, statement: &str) -> String {
        let output = self.psql().args(["-c", statement]).output().unwrap();
        succeeded(statement, output).trim().to_owned()
    }
}

impl Drop for Server<'_> {
    /// A kill would leave its children and its shared memory behind.
    fn drop(&mut self) {
        if self.process.is_running() {
            self.process.signal(Signal::QUIT);
            crate::proxy::support::poll(|| (!self.process.is_running()).then_some(()));
        }
    }
}

/// A way to a server. Once it is cut, old and new connections stay open and hear nothing.
struct Cable {
    relay: Backend,
    is_cut: Arc<AtomicBool>,
}

impl Cable {
    fn to(server: &Server<'_>) -> Self {
        let (address, is_cut) = (format!("127.0.0.1:{}", server.port), Arc::default());
        let cut: Arc<AtomicBool> = Arc::clone(&is_cut);
        let relay = Backend::new(move |near| {
            let far = connect(&address);
            let carry = |mut from: &std::net::TcpStream, mut to: &std::net::TcpStream| {
                let mut buffer = [0; 16384];
                from.set_read_timeout(None)?;
                to.set_nodelay(true)?;
                while let count @ 1.. = io::Read::read(&mut from, &mut buffer)? {
                    if !cut.load(Ordering::Relaxed) {
                        io::Write::write_all(&mut to, &buffer[..count])?;
                    }
                }
                io::Result::Ok(())
            };
            thread::scope(|scope| {
                scope.spawn(|| carry(&far, &near));
                let _ = carry(&near, &far);
                far.shutdown(Shutdown::Both)
            })
        });
        Self { relay, is_cut }
    }
}

const NOBODY: u32 = 65534;
