//! The bytes that an idle host exchanges with its CA in a day.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use weftls::{Endpoint, Looma};

use super::site::Site;
use crate::report::Row;

pub(super) const METHOD: &str = "The day is computed from one real host's bytes for each event: 303 waits, 1.5 renewals and one new list. on_wire_kb adds 52 bytes of headers for each segment, and as many for its acknowledgement.";

pub(super) fn idle_day() -> anyhow::Result<Row> {
    let (site, runtime) = (Site::new(None)?, Runtime::new()?);
    site.run("ca crl --dir root")?;
    let service = site.serve("--crl root/ca.crl")?;
    let (front, meter) = (
        runtime.block_on(TcpListener::bind("127.0.0.1:0"))?,
        Arc::new(Meter::default()),
    );
    let host = site.host("idle", &front.local_addr()?.to_string())?;
    runtime.spawn(meter.clone().relay(front, service.address.clone()));

    // A wait takes the same bytes however long it is, but for two digits.
    let client = host.clone().interval(SHORT_WAIT).start()?;
    let endpoint = Endpoint::builder(client.credentials()?).looma(Looma::Off);
    let endpoint = endpoint.build()?;
    let renewal = client.keep_fresh(&endpoint)?;
    meter.until_quiet();
    let wait = meter.until_quiet();
    drop(renewal);

    let client = host.start()?;
    let _renewal = client.keep_fresh(&endpoint)?;
    meter.until_quiet();
    client.renew()?;
    let renewal = meter.until_quiet();
    site.run("ca crl --dir ca")?;
    let list = meter.until_quiet();

    let day = |part: usize| (wait[part] * 303 + renewal[part] * 3 / 2 + list[part]) as f64 / 1000.0;
    Ok(Row::untimed("an idle host's day")
        .with("wait_bytes", wait[0])
        .with("renewal_bytes", renewal[0])
        .with("list_bytes", list[0])
        .with("payload_kb", day(0))
        .with("on_wire_kb", day(1)))
}

/// Counts the payload of both directions, and then that with headers.
#[derive(Default)]
struct Meter([AtomicU64; 2]);

impl Meter {
    /// Waits for traffic and then for its end, and returns all since the last call.
    fn until_quiet(&self) -> [u64; 2] {
        let mut seen = 0;
        for _ in 0..60 {
            sleep(QUIET);
            let now = self.0[0].load(Ordering::SeqCst);
            if now > 0 && now == seen {
                break;
            }
            seen = now;
        }
        self.0
            .each_ref()
            .map(|count| count.swap(0, Ordering::SeqCst))
    }

    async fn relay(self: Arc<Self>, front: TcpListener, target: String) -> std::io::Result<()> {
        loop {
            let (near, far) = (front.accept().await?.0, TcpStream::connect(&target).await?);
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            let (near, far) = (near.into_split(), far.into_split());
            tokio::spawn(self.clone().copy(near.0, far.1));
            tokio::spawn(self.clone().copy(far.0, near.1));
        }
    }

    async fn copy(
        self: Arc<Self>,
        mut from: OwnedReadHalf,
        mut to: OwnedWriteHalf,
    ) -> std::io::Result<()> {
        let mut segment = [0; 1448];
        while let count @ 1.. = from.read(&mut segment).await? {
            self.0[0].fetch_add(count as u64, Ordering::SeqCst);
            self.0[1].fetch_add(count as u64 + 2 * 52, Ordering::SeqCst);
            to.write_all(&segment[..count]).await?;
        }
        Ok(())
    }
}

const QUIET: Duration = Duration::from_secs(1);
const SHORT_WAIT: Duration = Duration::from_secs(4);
