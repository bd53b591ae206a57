//! The folder that the whole fleet shares.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use weftls_ca::CaDirectory;
use weftls_pki::Request;
use weftls_pki::file::Existing;

use super::PATIENCE;
use super::ledger::Log;
use crate::process::Process;

/// A CA, and a folder of credentials for each role.
pub(super) struct Site {
    weftls: PathBuf,
    ca: CaDirectory,
    pub(super) dir: TempDir,
}

impl Site {
    pub(super) fn new(weftls: &Path) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let ca = CaDirectory::create(dir.path().join("ca"), &Request::new("soak root"))?;
        let site = Self {
            weftls: weftls.into(),
            ca,
            dir,
        };
        for role in ["keydist", "server", "client", "nginx"] {
            site.issue(role)?;
        }
        Ok(site)
    }

    /// A new key and certificate.
    pub(super) fn issue(&self, role: &str) -> Result<()> {
        self.ca.issue(
            &Request::new(role),
            self.dir.path().join(role),
            Existing::Replace,
        )?;
        Ok(())
    }

    /// A new certificate for the same key, under which a proxy keeps its pool.
    pub(super) fn renew(&self, role: &str) -> Result<()> {
        self.ca
            .renew(self.dir.path().join(role).join("tls.crt"), None)?;
        Ok(())
    }

    /// Each `edit` changes the rule and the targets of the busy route, and which others exist.
    pub(super) fn write_routes(&self, routes: &Routes, edit: usize) -> Result<()> {
        let (listen, mut replicas) = (routes.busy, routes.replicas);
        replicas.rotate_left(edit % 2);
        let ([first, second], seconds) = (replicas, PATIENCE.as_secs());
        let mut text = format!(
            "cert = 'client/tls.crt'\nkey = 'client/tls.key'\ncacert = 'client/ca.crt'\n\
             status = 'unix:host.status'\nconnect-timeout = '{seconds}s'\nlog-level = 'trace'\n\
             override-server-name = 'server'\ndisconnect-revoked = true\n\
             [client.busy]\nlisten = '{listen}'\ntarget = ['{first}', '{second}']\n\
             verify-cn = ['server', 'edit-{edit}']\n"
        );
        for (n, (listen, target)) in routes.to_nginx.iter().enumerate() {
            text += &format!(
                "[client.nginx-{n}]\nlisten = '{listen}'\ntarget = '{target}'\n\
                 override-server-name = 'nginx'\n"
            );
        }
        for n in edit..edit + 3 {
            text += &format!("[client.c{n}]\nlisten = 'unix:c{n}.sock'\ntarget = '{first}'\n");
            text += &format!(
                "[server.s{n}]\nlisten = 'unix:s{n}.sock'\ntarget = 'unix:c{n}.sock'\nallow-all = true\n"
            );
        }
        self.write("routes.toml", text)
    }

    pub(super) fn write(&self, file: &str, content: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.dir.path().join(file), content)?)
    }

    pub(super) fn weftls(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.weftls);
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.dir);
        command
    }

    /// Runs `command`, and saves what it prints as `file`.
    pub(super) fn save(&self, command: &mut Command, file: &str) -> Result<()> {
        let output = command.output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{command:?} failed: {errors}");
        self.write(file, output.stdout)
    }

    /// It logs to `NAME.log`, and the log of its previous life becomes `NAME.old`.
    pub(super) fn launch(
        &self,
        name: &str,
        command: &mut Command,
        listen: SocketAddr,
    ) -> Result<(Process, Log)> {
        let log = self.dir.path().join(format!("{name}.log"));
        if log.exists() {
            fs::rename(&log, log.with_extension("old"))?;
        }
        let process = Process::start(command, log.clone(), listen)?;
        Ok((process, Log::open(&log)?))
    }
}

/// Outgoing connections come from 127.0.0.1, so none takes this port during an outage.
pub(super) fn free_port() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.2:0")?.local_addr()?)
}

/// The addresses in the route file.
pub(super) struct Routes {
    pub(super) busy: SocketAddr,
    pub(super) replicas: [SocketAddr; 2],
    /// Each nginx has a route: where that listens, and its target.
    pub(super) to_nginx: [(SocketAddr, SocketAddr); 2],
}
