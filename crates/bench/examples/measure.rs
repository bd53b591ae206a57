//! Takes the figures in `docs/benchmarks.md`, in about 90 seconds. It needs two idle cores.
//!
//! ```text
//! cargo run -p weftls-bench --example measure -- MODULE WEFTLS PROGRAMS [ROUNDS]
//! ```
//!
//! `PROGRAMS` is a `bin` folder with PostgreSQL, beside `sbin/nginx` and OpenSSL's `include` and `lib`.
//! The rows of a table take turns, and each figure is the median of its rounds.

#[path = "../../openssl/tests/programs/servers.rs"]
mod servers;
#[path = "../../openssl/tests/programs/site.rs"]
mod site;

use std::path;
use std::time::{Duration, Instant};

use servers::{nginx, postgres, postgres_url};
use site::Site;

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [module, weftls, programs, rest @ ..] = &arguments[..] else {
        eprintln!("usage: measure MODULE WEFTLS PROGRAMS [ROUNDS]");
        std::process::exit(2);
    };
    let rounds = rest
        .first()
        .map_or(5, |it| it.parse().expect("ROUNDS is a number"));
    let [module, weftls, programs] =
        [module, weftls, programs].map(|it| path::absolute(it).unwrap());
    let site = Site::new(&module, &weftls, &programs);
    site.configure("provider", "");
    for name in ["client", "server", "other"] {
        site.issue(name, "");
    }
    print!("{}", site.run("stock", "openssl version"));
    handshakes(&site, rounds);
    new_connections(&site, rounds);
    forks(&site, rounds);
}

fn handshakes(site: &Site, rounds: usize) {
    site.run(
        "stock",
        "weftls ca init --dir p256 --name root --algorithm ecdsa-p256",
    );
    site.run(
        "stock",
        "weftls ca issue --dir p256 --name peer --out ecdsa --algorithm ecdsa-p256",
    );
    let time = |configuration, line, count, how| {
        let mut host = site.start(configuration, &format!("host time {line} {count}"));
        let output = host.success();
        assert!(
            ["client", "server"]
                .iter()
                .all(|side| host.reports()[0][side] == how)
        );
        output.lines().last().unwrap().parse().unwrap()
    };
    // Two whole batches at each end, so that the time includes making as many keys as are spent.
    let [ours, ml_dsa, ecdsa] = medians(rounds, || {
        [
            time("provider", "server X25519MLKEM768", 2048, "looma"),
            time("stock", "server X25519MLKEM768", 512, "plain"),
            time("stock", "ecdsa X25519", 1024, "classical"),
        ]
    });
    println!("\nA mutual handshake in memory: processor time of both ends and all threads");
    println!("  with the provider          {ours:7.0} µs");
    println!(
        "  stock ML-DSA-44            {ml_dsa:7.0} µs   ratio {:.2}",
        ours / ml_dsa
    );
    println!(
        "  stock ECDSA P-256, X25519  {ecdsa:7.0} µs   ratio {:.2}",
        ours / ecdsa
    );
}

fn new_connections(site: &Site, rounds: usize) {
    let rate = |configuration, how| {
        let (_server, port) = nginx(site, configuration, "taskset -c 0", 1);
        let mut client = site.start(
            "provider",
            &format!("taskset -c 1 host load client {port} 4"),
        );
        client.wait_for(|it| (it.reports().len() >= 100).then_some(()));
        let (start, before) = (Instant::now(), client.output().lines().count());
        std::thread::sleep(SPAN);
        let (elapsed, output) = (start.elapsed(), client.output());
        client.success();
        let reports = client.reports();
        assert_eq!(
            reports.len(),
            client.output().lines().count(),
            "a connection failed"
        );
        assert_eq!(reports.last().unwrap()["server"], how);
        (output.lines().count() - before) as f64 / elapsed.as_secs_f64()
    };
    let [ours, stock] = medians(rounds, || {
        [rate("provider", "looma"), rate("stock", "plain")]
    });
    println!(
        "\nnginx on one core, and a client with the provider on the other: new mutual connections"
    );
    println!("  with the provider          {ours:7.0} a second");
    println!(
        "  without it                 {stock:7.0} a second   ratio {:.2}",
        ours / stock
    );
}

fn forks(site: &Site, rounds: usize) {
    let ((_with, with), (_without, without)) =
        (postgres(site, "provider"), postgres(site, "stock"));
    site.write("query", "select 1");
    let rate = |configuration, port| {
        let line = format!(
            "pgbench -n -C -f query -T {} {}",
            SPAN.as_secs(),
            postgres_url(port)
        );
        let output = site.run(configuration, &line);
        let (_, rate) = output.split_once("tps = ").unwrap();
        rate.split(' ').next().unwrap().parse().unwrap()
    };
    let [both, server, stock] = medians(rounds, || {
        [
            rate("provider", with),
            rate("stock", with),
            rate("stock", without),
        ]
    });
    println!("\nPostgreSQL under pgbench: new mutual connections");
    println!(
        "  provider at both ends      {both:7.0} a second   ratio {:.2}",
        both / stock
    );
    println!(
        "  provider in the server     {server:7.0} a second   ratio {:.2}",
        server / stock
    );
    println!("  without it                 {stock:7.0} a second");
}

fn medians<const ROWS: usize>(rounds: usize, round: impl FnMut() -> [f64; ROWS]) -> [f64; ROWS] {
    let mut rounds = Vec::from_iter(std::iter::repeat_with(round).take(rounds));
    std::array::from_fn(|row| {
        rounds.sort_by(|one, other| one[row].total_cmp(&other[row]));
        rounds[rounds.len() / 2][row]
    })
}

const SPAN: Duration = Duration::from_secs(2);
