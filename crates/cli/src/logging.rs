//! Logs on standard error that neither a flood nor a stalled reader can turn against the service.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, Once};
use std::time::{Duration, Instant};
use std::{mem, process, thread};

use tokio::signal::unix::{SignalKind, signal};
use tracing::callsite::Identifier;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use weftls_os::sync::{lock, unpoisoned};
use weftls_pki::{escape, escape_json};

use crate::console::PATIENCE;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub(crate) struct LogArgs {
    /// How log lines are written
    #[arg(long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    log_format: Format,
    /// The least severe lines to write; `warn` leaves out the line for each connection, and `trace` adds one for each one-time key
    #[arg(long, value_enum, default_value_t = Severity::Info, value_name = "LEVEL")]
    log_level: Severity,
}

impl LogArgs {
    /// Sends `tracing` events to standard error. Drop the result to flush them.
    pub(crate) fn start(&self) -> anyhow::Result<Flush> {
        let format = self.log_format;
        let lines = tracing_subscriber::fmt::layer()
            .with_target(false)
            // These lines skip the queue, so that a one-time key is logged before its signature is
            // sent, even if the process is then killed.
            .with_writer(
                (move || Enqueue(format))
                    .with_filter(|metadata| metadata.target() != SPENT_KEYS)
                    .or_else(|| Unqueued),
            )
            .log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
        };
        let level = match self.log_level {
            Severity::Warn => LevelFilter::WARN,
            Severity::Info => LevelFilter::INFO,
            Severity::Debug | Severity::Trace => LevelFilter::DEBUG,
        };
        let spent_keys = match self.log_level {
            Severity::Trace => LevelFilter::DEBUG,
            _ => LevelFilter::OFF,
        };
        let filter = Targets::new()
            .with_default(level)
            .with_target(SPENT_KEYS, spent_keys);
        let subscriber = tracing_subscriber::registry()
            .with(lines)
            .with(Throttle::default())
            .with(filter);
        tracing::subscriber::set_global_default(subscriber)?;
        thread::Builder::new()
            .name("weftls-log".into())
            .spawn(|| QUEUE.write_forever())?;
        Ok(Flush)
    }
}

/// Gives queued lines a moment to be written when dropped.
pub(crate) struct Flush;

impl Drop for Flush {
    fn drop(&mut self) {
        report_dropped();
        let unwritten = |state: &mut State| state.writing || !state.lines.is_empty();
        let _ = QUEUE
            .changed
            .wait_timeout_while(QUEUE.state(), PATIENCE, unwritten);
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Severity {
    Warn,
    Info,
    Debug,
    Trace,
}

/// A budget for each kind of line, so that a flood of one kind cannot hide another.
#[derive(Default)]
struct Throttle(Mutex<HashMap<Identifier, Window>>);

impl<S: Subscriber> Layer<S> for Throttle {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let budget = match *event.metadata().level() {
            // The CA limits the failures that it logs, and every certificate and key must be on record.
            _ if matches!(event.metadata().target(), "audit" | SPENT_KEYS) => return true,
            Level::ERROR | Level::WARN => WARNINGS_PER_SECOND,
            _ => LINES_PER_SECOND,
        };
        let mut windows = lock(&self.0);
        let window = windows.entry(event.metadata().callsite()).or_default();
        let allowed = window.take(Instant::now(), budget);
        if !allowed {
            QUEUE.update(|state| state.dropped += 1);
        }
        allowed
    }
}

#[derive(Default)]
struct Window {
    ends: Option<Instant>,
    used: u32,
}

impl Window {
    fn take(&mut self, now: Instant, budget: u32) -> bool {
        if self.ends.is_none_or(|end| now >= end) {
            self.ends = Some(now + SECOND);
            self.used = 0;
        }
        self.used = self.used.saturating_add(1);
        self.used <= budget
    }
}

/// Takes one whole line for each write, and escapes whatever a peer may have put in it.
struct Enqueue(Format);

impl Write for Enqueue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        let line = match self.0 {
            Format::Text => escape(text.trim_end_matches('\n')) + "\n",
            Format::Json => escape_json(&text),
        };
        QUEUE.update(|state| match state.lines.len() + line.len() <= MAX_QUEUED {
            true => state.lines.extend(line.as_bytes()),
            false => state.dropped += 1,
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes at once, and waits for as long as that takes.
struct Unqueued;

impl Write for Unqueued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        static BACKSTOP: Once = Once::new();
        BACKSTOP.call_once(|| drop(thread::Builder::new().spawn(exit_if_stuck)));
        UNQUEUED_BEGUN.fetch_add(1, Ordering::Relaxed);
        let written = io::stderr().write_all(line);
        UNQUEUED_ENDED.fetch_add(1, Ordering::Relaxed);
        written.map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A stalled reader can hold up every thread of the runtime in [`Unqueued`], and with them the
/// signals and the drain. So this thread hears the signals too, and then ends a stuck process.
fn exit_if_stuck() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            interrupted = tokio::signal::ctrl_c() => interrupted,
        }
    })?;
    loop {
        let [begun, ended] =
            [&UNQUEUED_BEGUN, &UNQUEUED_ENDED].map(|it| it.load(Ordering::Relaxed));
        thread::sleep(PATIENCE);
        if begun > ended && ended == UNQUEUED_ENDED.load(Ordering::Relaxed) {
            process::exit(1);
        }
    }
}

static UNQUEUED_BEGUN: AtomicU64 = AtomicU64::new(0);
static UNQUEUED_ENDED: AtomicU64 = AtomicU64::new(0);

/// This is not tracing-appender's queue, because that prints to standard output when it cannot flush.
static QUEUE: LazyLock<Queue> = LazyLock::new(Queue::default);

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

impl Queue {
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        let was_idle = state.is_idle();
        change(&mut state);
        if was_idle {
            self.changed.notify_all();
        }
    }

    fn write_forever(&self) {
        let mut last_report = Instant::now();
        loop {
            let state = self.changed.wait_while(self.state(), |s| s.is_idle());
            let mut state = unpoisoned(state);
            let lines = mem::take(&mut state.lines);
            state.writing = true;
            drop(state);

            // Nobody is left to tell if standard error is closed.
            let _ = io::stderr().write_all(&lines);
            self.state().writing = false;
            self.changed.notify_all();

            if last_report.elapsed() >= SECOND && report_dropped() {
                last_report = Instant::now();
            }
            // Under load, this makes one write of many lines.
            thread::sleep(BATCH_INTERVAL);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    dropped: u64,
    writing: bool,
}

impl State {
    fn is_idle(&self) -> bool {
        self.lines.is_empty() && self.dropped == 0
    }
}

fn report_dropped() -> bool {
    let count = mem::take(&mut QUEUE.state().dropped);
    if count > 0 {
        tracing::warn!(count, "log lines dropped");
    }
    count > 0
}

/// The target of the library's event for each one-time key.
const SPENT_KEYS: &str = "weftls::signing::audit";

const LINES_PER_SECOND: u32 = 1000;
const WARNINGS_PER_SECOND: u32 = 20;
const MAX_QUEUED: usize = 1 << 20;
const SECOND: Duration = Duration::from_secs(1);
const BATCH_INTERVAL: Duration = Duration::from_millis(10);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_returns_each_second() {
        let (mut window, start) = (Window::default(), Instant::now());
        for now in [start, start + SECOND] {
            assert_eq!((0..10).filter(|_| window.take(now, 3)).count(), 3);
            assert!(!window.take(now + SECOND / 2, 3));
        }
    }
}
