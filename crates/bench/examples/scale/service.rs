//! One KeyDist with many owners and a tenth as many subscribers: delay, memory and CPU time.
//!
//! Every owner has a certificate and a key of its own, and publishes twice, as often as its records
//! overlap in real life. Each time it opens a connection, as an idle client does. The first round
//! fills the store, and the second is timed from before that connection to each delivery.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use weftls::internal::Record;

use crate::Result;
use crate::child::Child;
use crate::fleet::{Fleet, Mint};
use crate::http::{Event, Subscription, encode, publish};

pub(crate) async fn measure(owners: usize) -> Result {
    let fleet = Fleet::new();
    let (mut keydist, address) = Child::start(&fleet, "keydist", None)?;
    let idle = keydist.peak_mib()?;

    eprintln!("making {owners} owners and filling the store");
    let mut publishers = Vec::new();
    for number in 0..owners {
        let identity = fleet.identity(&format!("owner-{number}"));
        let (endpoint, mut records) = (fleet.plain(&identity), Mint::new(&identity).records(2));
        publish(&endpoint, address, &records[..1]).await;
        publishers.push((endpoint, records.split_off(1)));
    }
    let before_subscribers = keydist.peak_mib()?;

    let (subscribers, reader) = (owners / 10, fleet.plain(&fleet.identity("reader")));
    let mut receivers = JoinSet::new();
    for number in 0..subscribers {
        // Each owner has ten subscribers, but for the first, which everyone follows.
        let followed = (0..NAMES).map(|n| (10 * number + n) % owners).chain([0]);
        let names = String::from_iter(followed.map(|owner| format!("owner-{owner}\n")));
        let (mut subscription, stored) = Subscription::open(&reader, address, &names).await;
        let expected = stored.len();
        receivers.spawn(async move {
            let mut arrivals = Vec::new();
            while arrivals.len() < expected {
                match subscription.next().await {
                    Event::Record(record) => arrivals.push((header(&record), Instant::now())),
                    other => panic!("{other:?}"),
                }
            }
            (arrivals, subscription)
        });
    }
    let with_subscribers = keydist.peak_mib()?;

    eprintln!("publishing {RATE} records a second to {subscribers} subscribers");
    let (cpu, start) = (keydist.cpu()?, Instant::now());
    let (mut sent, mut publishing) = (HashMap::new(), JoinSet::new());
    let publishers: Arc<[(_, Vec<Record>)]> = publishers.into();
    for number in 0..owners {
        let due = start + Duration::from_secs(1) * number as u32 / RATE;
        tokio::time::sleep_until(due.into()).await;
        sent.insert(header(&encode(&publishers[number].1[0])), due);
        let publishers = publishers.clone();
        publishing.spawn(async move {
            publish(&publishers[number].0, address, &publishers[number].1).await
        });
    }
    publishing.join_all().await;
    let received = receivers.join_all().await;
    let cpu = keydist.cpu()? - cpu;

    let arrivals = received.iter().flat_map(|(arrivals, _)| arrivals);
    let mut delays = Vec::from_iter(arrivals.map(|(record, arrival)| *arrival - sent[record]));
    delays.sort_unstable();
    let [p50, p99, max] =
        [50, 99, 100].map(|percent| delays[(delays.len() * percent).div_ceil(100) - 1]);
    println!(
        "{owners} owners, {subscribers} subscribers, {} deliveries",
        delays.len()
    );
    println!("publish to delivery: p50 {p50:.1?}, p99 {p99:.1?}, longest {max:.1?}");
    println!("server CPU for each record: {:.0?}", cpu / owners as u32);
    println!(
        "server memory, MiB: idle {idle:.1}, one record each {before_subscribers:.1}, \
         with subscribers {with_subscribers:.1}, two records each {:.1}",
        keydist.peak_mib()?
    );
    println!("{}", keydist.report()?);
    Ok(())
}

/// Enough of a record to tell it from any other.
fn header(record: &[u8]) -> Vec<u8> {
    record[..128].to_vec()
}

const NAMES: usize = 100;
/// Twice what 100,000 idle instances publish.
const RATE: u32 = 350;
