//! A CA with its services, and a client that sends exactly what it is told to.

use std::io::{Read, Write};
use std::ops::Deref;
use std::sync::Arc;

use weftls::rustls::{ClientConnection, StreamOwned};
use weftls::{Credentials, Endpoint, Require};

use super::*;
use crate::proxy::support::{Proxy, connect};

#[derive(Clone, Copy)]
pub(super) enum Store {
    Directory,
    Postgres,
}

impl Store {
    /// Each test makes its own CA, so all can share one database.
    pub(super) fn url(self) -> Option<String> {
        matches!(self, Self::Postgres).then(|| std::env::var("WEFTLS_POSTGRES").unwrap())
    }
}

/// The CA in `ca`. Clients trust the roots in `roots.pem`.
pub(super) struct Ca {
    shell: Shell,
    pub(super) store: Option<String>,
}

impl Ca {
    pub(super) fn new(store: Store) -> Self {
        Self::made_by(store, &["init --dir ca --name root"])
    }

    pub(super) fn made_by(store: Store, commands: &[&str]) -> Self {
        let (shell, store) = (Shell::new(), store.url());
        let ca = Self { shell, store };
        for command in commands {
            ca.ok(&ca.line(command));
        }
        ca.trust(&["ca"]);
        ca
    }

    pub(super) fn trust(&self, directories: &[&str]) {
        let pem = |directory: &&str| self.read(&format!("{directory}/ca.crt"));
        self.write("roots.pem", directories.iter().map(pem).collect::<String>());
    }

    /// The arguments of `weftls ca COMMAND`, with the store, and `--dir ca` unless it names one.
    pub(super) fn line(&self, command: &str) -> String {
        let dir = if command.contains("--dir") {
            ""
        } else {
            "--dir ca"
        };
        let store = self.store.iter().map(|url| format!("--store {url}"));
        format!("ca {command} {dir} {}", store.collect::<String>())
    }

    /// Returns standard output.
    #[track_caller]
    pub(super) fn ca(&self, command: &str) -> String {
        let output = self.run(&self.line(command));
        let stdout = String::from_utf8(output.stdout.clone()).unwrap();
        succeeded(command, output);
        stdout.trim().to_owned()
    }

    #[track_caller]
    pub(super) fn refuses(&self, command: &str, parts: &[&str]) {
        self.fails(&self.line(command), parts);
    }

    /// The states of the certificates with this common name, expired ones included.
    pub(super) fn states(&self, name: &str) -> Vec<String> {
        let rows: Vec<Value> = serde_json::from_str(&self.ca("list --all --json")).unwrap();
        let rows = rows.iter().filter(|row| row["name"] == name);
        (rows.map(|row| row["state"].as_str().unwrap().to_owned())).collect()
    }

    #[track_caller]
    pub(super) fn serve(&self, flags: &str) -> Service<'_> {
        self.serve_with(WEFTLS, flags)
    }

    #[track_caller]
    pub(super) fn serve_with(&self, program: &str, flags: &str) -> Service<'_> {
        let mut command = self.command(program);
        let line = self.line(&format!("serve {} {flags}", Proxy::FLAGS));
        command.args(line.split_whitespace());
        Service {
            ca: self,
            process: Proxy::start(command),
        }
    }
}

impl Deref for Ca {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

pub(super) struct Service<'a> {
    ca: &'a Ca,
    pub(super) process: Proxy,
}

impl Service<'_> {
    pub(super) fn get(&self, path: &str) -> Bundle {
        self.send(None, &format!("GET {path} HTTP/1.1"), b"")
            .bundle()
    }

    /// A stall counts as an outage, and excuses an expiry until the service has run for a lifetime.
    pub(super) fn outlast_stalls(&self) {
        let rounds = || self.process.metric("reloads_total");
        let before = rounds();
        eventually("over a second is served", || rounds() > before + 6.0);
    }

    /// The body is a signing request as [`request`] makes it, or anything else.
    pub(super) fn enrol(&self, token: &str, body: &[u8]) -> Reply {
        let head = format!(
            "POST {} HTTP/1.1\r\nAuthorization: Bearer {token}",
            wire::ENROLL
        );
        self.send(None, &head, body)
    }

    pub(super) fn reenrol(&self, holder: Option<&Identity>, body: &[u8]) -> Reply {
        self.send(holder, &format!("POST {} HTTP/1.1", wire::REENROLL), body)
    }

    #[track_caller]
    pub(super) fn join(&self, token_flags: &str) -> Identity {
        let (token, key) = (self.ca.ca(&format!("token {token_flags}")), key());
        self.identity(self.enrol(&token, &request(&key)), &key)
    }

    #[track_caller]
    pub(super) fn renew(&self, holder: &Identity) -> Identity {
        let key = key();
        self.identity(self.reenrol(Some(holder), &request(&key)), &key)
    }

    pub(super) fn try_renew(&self, holder: &Identity) -> Reply {
        self.reenrol(Some(holder), &request(&key()))
    }

    /// What a proxy says of `peer`, given the roots and lists that are served now.
    pub(super) fn judge(&self, peer: &Identity) -> Result<(), String> {
        let roots: String = self
            .get(wire::CACERTS)
            .roots()
            .iter()
            .map(Certificate::to_pem)
            .collect();
        let lists: String = self
            .get(wire::CRLS)
            .lists()
            .iter()
            .map(|it| it.to_pem())
            .collect();
        let trust = Trust::from_bytes("served", (roots + &lists).as_bytes()).unwrap();
        let (chain, now) = (peer.chain(), weftls::rustls::pki_types::UnixTime::now());
        let verified = trust.verify(&chain[0], &chain[1..], Usage::Client, now, |_| true);
        verified.map(drop).map_err(|error| error.to_string())
    }

    /// A connection that fails gives status 0.
    pub(super) fn send(&self, holder: Option<&Identity>, head: &str, body: &[u8]) -> Reply {
        let credentials = Credentials::new(Trust::from_file(self.ca.path("roots.pem")).unwrap());
        let credentials = holder
            .cloned()
            .into_iter()
            .fold(credentials, Credentials::identity);
        // Looma is on, so a holder would sign with it if the service let it.
        let endpoint = Endpoint::builder(credentials).require(Require::Any).build();
        let config = Arc::new(endpoint.unwrap().client_config());
        let tls = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(tls, connect(&self.process.address));

        let length = body.len();
        let head =
            format!("{head}\r\nHost: ca\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
        let mut text = String::new();
        let _ = stream.write_all(&[head.as_bytes(), body].concat());
        let _ = stream.read_to_string(&mut text);
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_default();
        let server = stream.conn.peer_certificates().map(|chain| &chain[0]);
        Reply {
            status: head.get(9..12).map_or(0, |code| code.parse().unwrap()),
            head: head.to_owned(),
            body: body.to_owned(),
            server: server.map(|leaf| Certificate::from_der(leaf).unwrap()),
        }
    }

    #[track_caller]
    pub(super) fn identity(&self, reply: Reply, key: &PrivateKey) -> Identity {
        let chain = self.get(wire::CACERTS).chain_of(&reply.leaf()).unwrap();
        let chain = chain.iter().map(|it| it.der().clone()).collect();
        Identity::new(chain, key.signing_key()).unwrap()
    }
}

#[derive(Debug)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) head: String,
    pub(super) body: String,
    pub(super) server: Option<Certificate>,
}

impl Reply {
    #[track_caller]
    pub(super) fn bundle(&self) -> Bundle {
        assert_eq!(self.status, 200, "{self:?}");
        wire::decode_bundle(self.body.as_bytes()).unwrap()
    }

    #[track_caller]
    pub(super) fn leaf(&self) -> Certificate {
        let [leaf] = self.bundle().certificates().to_vec().try_into().unwrap();
        leaf
    }

    #[track_caller]
    pub(super) fn is_refusal(&self, status: u16, part: &str) {
        assert_eq!(
            (self.status, self.body.lines().count()),
            (status, 1),
            "{self:?}"
        );
        contains(&self.body, &[part]);
    }
}

pub(super) fn key() -> PrivateKey {
    PrivateKey::generate(Algorithm::MlDsa44).unwrap()
}

pub(super) fn request(key: &PrivateKey) -> Vec<u8> {
    wire::encode(&online::nameless_request(key).unwrap()).into()
}
