//! A Valkey server of the test's own.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use weftls::pki::{Algorithm, Authority, Request};
use weftls_keydist::{RedisOptions, Store};

pub(crate) struct Valkey {
    pub(crate) address: SocketAddr,
    child: Child,
    directory: TempDir,
    tls: bool,
}

impl Valkey {
    pub(crate) fn start() -> Self {
        Self::start_with("")
    }

    pub(crate) fn start_with(settings: &str) -> Self {
        Self::launch(tempfile::tempdir().unwrap(), "--port", settings)
    }

    /// With a password, and TLS 1.2 alone, which demands a client certificate.
    pub(crate) fn start_with_tls() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let ca = Authority::generate("store root", Algorithm::EcdsaP256).unwrap();
        let request = Request::new("valkey")
            .algorithm(Algorithm::EcdsaP256)
            .ip([127, 0, 0, 1]);
        ca.export(&ca.issue(&request).unwrap(), directory.path())
            .unwrap();
        let settings = "--port 0 --requirepass sesame --tls-protocols TLSv1.2 \
            --tls-cert-file tls.crt --tls-key-file tls.key --tls-ca-cert-file ca.crt";
        Self::launch(directory, "--tls-port", settings)
    }

    fn launch(directory: TempDir, port_flag: &str, settings: &str) -> Self {
        let peers = std::env::var_os("WEFTLS_PEERS").expect("WEFTLS_PEERS is not set");
        // Valkey cannot choose its own port, and another process may take the one that we found.
        for _ in 0..10 {
            let address = TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap();
            let mut child = Command::new(Path::new(&peers).join("valkey-server"))
                .args([
                    "--bind",
                    "127.0.0.1",
                    "--save",
                    "",
                    port_flag,
                    &address.port().to_string(),
                ])
                .args(settings.split_whitespace())
                .current_dir(&directory)
                .stdout(Stdio::piped())
                .spawn()
                .expect("valkey-server does not start");
            let mut log = BufReader::new(child.stdout.as_mut().unwrap()).lines();
            if log.any(|line| line.unwrap().contains("Ready to accept")) {
                return Self {
                    address,
                    child,
                    directory,
                    tls: port_flag == "--tls-port",
                };
            }
            child.wait().unwrap();
        }
        panic!("valkey-server exits at once");
    }

    pub(crate) fn store(&self) -> Store {
        let options = match self.tls {
            true => self
                .options_with("sesame")
                .identity(self.read("tls.crt"), self.read("tls.key")),
            false => RedisOptions::new(format!("redis://{}", self.address)),
        };
        Store::redis(options).unwrap()
    }

    pub(crate) fn options_with(&self, password: &str) -> RedisOptions {
        RedisOptions::new(format!("rediss://:{password}@{}/3", self.address))
            .roots(self.read("ca.crt"))
    }

    pub(crate) fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.directory.path().join(file)).unwrap()
    }

    pub(crate) fn query<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let client = redis::Client::open(format!("redis://{}", self.address)).unwrap();
        redis::cmd(words[0])
            .arg(&words[1..])
            .query(&mut client.get_connection().unwrap())
            .unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
