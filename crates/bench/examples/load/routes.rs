//! What many routes in one process cost.

use std::fmt::Write;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::pair::Bench;
use crate::traffic;

/// Starts `count` routes, uses each, lets them idle, and then edits their file under load.
pub(crate) async fn run(bench: &Bench, count: usize) -> Result<()> {
    // All are held until all are chosen, so that no port comes up twice.
    let listeners = (0..count.div_ceil(2) * 2).map(|_| TcpListener::bind("127.0.0.2:0"));
    let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
    let addresses = listeners.iter().map(TcpListener::local_addr);
    let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
    drop(listeners);
    let (pairs, last) = (addresses.as_chunks().0, addresses[addresses.len() - 1]);

    bench.write_routes(&file(pairs, bench.backend(), 0)?)?;
    let started = Instant::now();
    let host = bench.run_routes(last)?;
    let millis = started.elapsed().as_millis();
    println!("{} routes listen after {millis} ms", addresses.len());

    for [_, entry] in pairs {
        traffic::call(*entry).await?;
    }
    sleep(Duration::from_secs(2)).await;
    let resident = host.resident_kib()? / 1024.0;
    println!("idle, each used once: {resident:.1} MiB resident");
    println!("threads: {}", host.threads()?.join(", "));

    for edit in 1..=EDITS {
        let editing = async {
            sleep(Duration::from_millis(10)).await;
            bench.write_routes(&file(pairs, bench.backend(), edit)?)?;
            host.signal(Signal::HUP)
        };
        let is_applied =
            || anyhow::Ok(host.log()?.matches("configuration reloaded").count() == edit);
        let calling = async {
            let deadline = Instant::now() + Duration::from_secs(60);
            while !is_applied()? {
                ensure!(Instant::now() < deadline, "no reload: {}", host.log()?);
                traffic::calls(last, 100).await?;
            }
            Ok(())
        };
        tokio::try_join!(editing, calling)?;
    }
    println!("{EDITS} reloads changed every route under load, and no connection failed");

    for [_, entry] in pairs {
        traffic::call(*entry).await?;
    }
    let resident = host.resident_kib()? / 1024.0;
    println!("then, each used once more: {resident:.1} MiB resident");
    Ok(())
}

/// Each client route leads to a server route of the same process. `edit` changes them all.
fn file(pairs: &[[SocketAddr; 2]], backend: SocketAddr, edit: usize) -> Result<String> {
    let mut text = format!(
        "cert = 'server/tls.crt'\nkey = 'server/tls.key'\ncacert = 'server/ca.crt'\n\
         allow-cn = ['server', 'edit-{edit}']\nverify-cn = ['server', 'edit-{edit}']\n\
         override-server-name = 'server'\n"
    );
    for (n, [tunnel, entry]) in pairs.iter().enumerate() {
        writeln!(
            text,
            "[server.r{n}]\nlisten = '{tunnel}'\ntarget = '{backend}'"
        )?;
        writeln!(
            text,
            "[client.r{n}]\nlisten = '{entry}'\ntarget = '{tunnel}'"
        )?;
    }
    Ok(text)
}

const EDITS: usize = 5;
