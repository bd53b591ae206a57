//! Measures KeyDist at fleet size, on loopback. docs/benchmarks.md has the results.
//!
//! ```text
//! cargo run --release -p weftls-bench --example scale -- share    [PEERS]
//! cargo run --release -p weftls-bench --example scale -- service  [OWNERS]
//! cargo run --release -p weftls-bench --example scale -- verifier [OWNERS]
//! ```
//!
//! Memory and CPU time come from /proc, so the last two need Linux.

use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

mod child;
#[allow(dead_code)]
#[path = "../../../keydist/tests/keydist/support/fleet.rs"]
mod fleet;
#[allow(dead_code)]
#[path = "../../../keydist/tests/keydist/support/http.rs"]
mod http;
mod service;
mod share;
mod verifier;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;

    let arguments = Vec::from_iter(std::env::args().skip(1));
    let size = |default| arguments.get(1).map_or(Ok(default), |text| text.parse());
    let size = |default| size(default).map(|size: usize| size.max(10));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["share", ..] => share::measure(size(200)?).await?,
        ["service", ..] => service::measure(size(10_000)?).await?,
        ["verifier", ..] => verifier::measure(size(10_000)?).await?,
        ["child", "keydist", directory] => child::run_keydist(directory).await?,
        ["child", "verifier", directory, keydist] => {
            child::run_verifier(directory, keydist).await?
        }
        _ => {
            eprintln!("usage: scale share [PEERS] | service [OWNERS] | verifier [OWNERS]");
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}
