//! Progress on standard error: a bar on a terminal, and an occasional line anywhere else.

use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use weftls_lula::{Progress, Stage};

/// Work that ends sooner is not mentioned.
const QUIET: Duration = Duration::from_secs(2);
const BETWEEN_LINES: Duration = Duration::from_secs(30);

pub(super) fn reporter() -> impl Fn(Progress) + Send + Sync {
    let display = Mutex::new(Display::new());
    move |progress| {
        let mut display = weftls_os::sync::lock(&display);
        if progress.done == 0 || progress.done == progress.total {
            *display = Display::new();
        } else {
            display.show(progress);
        }
    }
}

struct Display {
    started: Instant,
    /// How long after the start to speak next.
    due: Duration,
    /// It clears itself when dropped.
    bar: Option<ProgressBar>,
}

impl Display {
    fn new() -> Self {
        Self {
            started: Instant::now(),
            due: QUIET,
            bar: None,
        }
    }

    fn show(&mut self, progress: Progress) {
        let elapsed = self.started.elapsed();
        if elapsed < self.due {
            return;
        }
        let Progress { done, total, .. } = progress;
        let task = match progress.stage {
            Stage::Index => "building the index",
            _ => "filling the cache",
        };
        let left = HumanDuration(elapsed.mul_f64((total - done) as f64 / done as f64));
        let line = format!("{task}: {done} of {total}, about {left} left");
        if io::stderr().is_terminal() {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("{msg} {wide_bar}");
                ProgressBar::new(total as u64).with_style(style.expect("the template is valid"))
            });
            bar.set_position(done as u64);
            bar.set_message(line);
        } else {
            crate::console::note(line);
            self.due = elapsed + BETWEEN_LINES;
        }
    }
}
