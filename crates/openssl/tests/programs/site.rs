//! A folder with a CA and configurations, and the programs that run in it.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub(crate) struct Site {
    folder: TempDir,
    weftls: PathBuf,
    module: PathBuf,
    /// A `bin` folder, with OpenSSL's headers and libraries beside it.
    programs: PathBuf,
    host: OnceLock<PathBuf>,
}

impl Site {
    pub(crate) fn new(module: &Path, weftls: &Path, programs: &Path) -> Self {
        let site = Self {
            folder: TempDir::new().unwrap(),
            weftls: weftls.into(),
            module: module.into(),
            programs: programs.into(),
            host: OnceLock::new(),
        };
        site.write("stock.cnf", "");
        site.run("stock", "weftls ca init --dir ca --name root");
        site
    }

    pub(crate) fn issue(&self, name: &str, flags: &str) {
        let names = format!("--name {name} --dns localhost --ip 127.0.0.1");
        self.run(
            "stock",
            &format!("weftls ca issue --dir ca {names} --out {name} {flags}"),
        );
    }

    pub(crate) fn configure(&self, name: &str, flags: &str) {
        let mut command = self.command("stock", &format!("weftls openssl-config {flags} --module"));
        command.arg(&self.module);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", output.stderr.escape_ascii());
        self.write(&format!("{name}.cnf"), output.stdout);
    }

    /// A command line under the configuration of this name. `stock` is the one without the provider.
    pub(crate) fn command(&self, configuration: &str, line: &str) -> Command {
        let mut words = line.split_whitespace().map(|word| match word {
            "host" => self.host().into(),
            "weftls" => self.weftls.clone(),
            _ => PathBuf::from(word),
        });
        let path = [
            self.programs.with_file_name("sbin"),
            self.programs.clone(),
            "/usr/bin".into(),
        ];
        let mut command = Command::new(words.next().unwrap());
        (command.args(words).current_dir(&self.folder))
            .env("PATH", std::env::join_paths(path).unwrap())
            .env("no_proxy", "*")
            .env("OPENSSL_CONF", self.path(&format!("{configuration}.cnf")));
        command
    }

    pub(crate) fn start(&self, configuration: &str, line: &str) -> Process {
        Process::spawn(self.command(configuration, line))
    }

    /// All that the command prints. It must succeed.
    #[track_caller]
    pub(crate) fn run(&self, configuration: &str, line: &str) -> String {
        self.start(configuration, line).success()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn host(&self) -> &Path {
        self.host.get_or_init(|| {
            // The crate `bench` includes this file too.
            let sources = concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../openssl/tests/programs/host"
            );
            let sources = fs::read_dir(sources).unwrap().map(|it| it.unwrap().path());
            let prefix = self.programs.parent().unwrap().display();
            let mut compile = Command::new("cc");
            compile
                .args(sources.filter(|it| it.extension().is_some_and(|it| it == "c")))
                .args([
                    "-g",
                    "-Wall",
                    "-Werror",
                    "-Wno-deprecated-declarations",
                    "-pthread",
                ])
                .args([format!("-I{prefix}/include"), format!("-L{prefix}/lib")])
                .arg(format!("-Wl,-rpath,{prefix}/lib"))
                .args(["-lssl", "-lcrypto", "-o"])
                .arg(self.path("host"));
            Process::spawn(compile).success();
            self.path("host")
        })
    }
}

/// A running program. Its input stays open until [`Self::finish`].
pub(crate) struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(mut command: Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(&output).unwrap();
        let child = command
            .stdin(Stdio::piped())
            .stdout(file())
            .stderr(file())
            .spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, output }
    }

    /// What it has printed so far, on both streams.
    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap()).into()
    }

    /// The handshakes that `host` has reported so far.
    pub(crate) fn reports(&self) -> Vec<Value> {
        Vec::from_iter(
            self.output()
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok().filter(Value::is_object)),
        )
    }

    /// Waits until `find` finds something, while the program runs or once it has ended.
    #[track_caller]
    pub(crate) fn wait_for<T>(&mut self, mut find: impl FnMut(&Self) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let is_over = self.child.try_wait().unwrap().is_some() || Instant::now() > deadline;
            match find(self) {
                Some(found) => return found,
                None => assert!(!is_over, "waited in vain:\n{}", self.output()),
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub(crate) fn listening_on(mut self, port: u16) -> Self {
        self.wait_for(|_| TcpStream::connect(("127.0.0.1", port)).ok());
        self
    }

    pub(crate) fn signal(&self, signal: libc::c_int) {
        // SAFETY: it takes only numbers.
        unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
    }

    pub(crate) fn finish(&mut self) -> ExitStatus {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + PATIENCE;
        while self.child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = self.child.kill();
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub(crate) fn success(&mut self) -> String {
        let status = self.finish();
        assert!(status.success(), "{status}:\n{}", self.output());
        self.output()
    }
}

/// SIGTERM lets a server take its children with it.
impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.signal(libc::SIGTERM);
            self.finish();
        }
    }
}

pub(crate) fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

/// Enough for Valgrind on a busy machine.
const PATIENCE: Duration = Duration::from_secs(600);
