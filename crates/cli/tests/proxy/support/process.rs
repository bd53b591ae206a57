//! Child processes that end with their test.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;
use tempfile::TempDir;

use super::{eventually, http_get, poll};

/// Any program, with its output kept in files.
pub(crate) struct Process {
    child: Child,
    output: TempDir,
}

impl Process {
    #[track_caller]
    pub(crate) fn spawn(command: Command) -> Self {
        Self::spawn_with_input(command, Stdio::piped())
    }

    #[track_caller]
    pub(crate) fn spawn_with_input(mut command: Command, input: Stdio) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command.stdin(input);
        match command.stdout(file("out")).stderr(file("err")).spawn() {
            Ok(child) => Self { child, output },
            Err(error) => panic!("cannot run {command:?}: {error}"),
        }
    }

    pub(crate) fn type_in(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn stdout(&self) -> String {
        self.read("out")
    }

    pub(crate) fn stderr(&self) -> String {
        self.read("err")
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).unwrap();
        // Until the stop reaches each thread, one of them could still take on a connection.
        if signal == Signal::STOP {
            waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        }
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the end of a line of standard output that starts with `prefix`.
    #[track_caller]
    pub(crate) fn announced(&self, prefix: &str) -> String {
        let found = poll(|| {
            let output = self.stdout();
            Some(output.split_once(prefix)?.1.split_once('\n')?.0.to_owned())
        });
        found.expect("the program announces itself")
    }

    #[track_caller]
    pub(crate) fn finish(mut self) -> Finished {
        let status = poll(|| self.child.try_wait().unwrap());
        Finished {
            code: status.expect("the program exits").code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "-- process {}:\n{}{}",
                self.id(),
                self.stdout(),
                self.stderr()
            );
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// The one line with which `weftls` must have failed.
    #[track_caller]
    pub(crate) fn failure(self) -> String {
        let shape = (self.code, self.stderr.lines().count(), self.stdout.as_str());
        assert_eq!(shape, (Some(1), 1, ""), "{self:?}");
        self.stderr
    }
}

/// A `weftls` service that is listening.
pub(crate) struct Proxy {
    pub(crate) process: Process,
    pub(crate) address: String,
    pub(crate) status_address: String,
}

impl Proxy {
    pub(crate) const FLAGS: &str =
        "--listen 127.0.0.1:0 --status http://127.0.0.1:0 --log-format json";

    /// Starts a command that has `--log-format json`, and reads its addresses from the log.
    #[track_caller]
    pub(crate) fn start(command: Command) -> Self {
        let mut proxy = Self {
            process: Process::spawn(command),
            address: String::new(),
            status_address: String::new(),
        };
        eventually("the proxy listens", || {
            assert!(proxy.process.is_running(), "the proxy exited");
            !proxy.logs("listening").is_empty()
        });
        let line = proxy.log("listening", "");
        proxy.address = line["listen"].as_str().unwrap().into();
        proxy.status_address = line["status"].as_str().unwrap_or_default().into();
        proxy
    }

    /// The log lines so far whose message starts with `message`.
    pub(crate) fn logs(&self, message: &str) -> Vec<Value> {
        let log = self.process.stderr();
        let whole_lines = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        let lines = whole_lines.filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let wanted = |line: &Value| line["message"].as_str().unwrap().starts_with(message);
        lines.filter(wanted).collect()
    }

    /// Waits for such a line that also has `text` in it.
    #[track_caller]
    pub(crate) fn log(&self, message: &str, text: &str) -> Value {
        let has_text = |line: &Value| line.to_string().contains(text);
        match poll(|| self.logs(message).into_iter().find(has_text)) {
            Some(line) => line,
            None => panic!("no {message:?} with {text:?} was logged"),
        }
    }

    pub(crate) fn status(&self) -> (u16, Value) {
        let (code, body) = http_get(&self.status_address, "/_status");
        (code, serde_json::from_str(&body).unwrap())
    }

    pub(crate) fn is_serving(&self) -> bool {
        http_get(&self.status_address, "/_status/serving").0 == 200
    }

    /// The sum of the samples that start with `weftls_` and then `prefix`.
    pub(crate) fn metric(&self, prefix: &str) -> f64 {
        let (_, text) = http_get(&self.status_address, "/_metrics/prometheus");
        let prefix = format!("weftls_{prefix}");
        let samples = text.lines().filter(|line| line.starts_with(&prefix));
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        samples.map(value).sum()
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, prefix: &str, value: f64) {
        eventually(&format!("{prefix} = {value}"), || {
            self.metric(prefix) == value
        });
    }

    /// Sends SIGHUP, and waits until the proxy has tried to reload.
    pub(crate) fn reload(&self) {
        let before = self.metric("reloads_total");
        self.process.signal(Signal::HUP);
        eventually("a reload", || self.metric("reloads_total") > before);
    }
}
