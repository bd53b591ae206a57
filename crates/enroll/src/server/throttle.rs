//! The limit on failed attempts from one address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::lock;
use super::metrics::Operation;

/// For each source, when its failures will all have been forgiven.
#[derive(Default)]
pub(super) struct Throttle(Mutex<HashMap<Key, Instant>>);

/// An IPv4 address or an IPv6 /64. `None` is shared by all that have no entry of their own.
type Key = (Option<IpAddr>, Operation);

impl Throttle {
    pub(super) fn is_spent(&self, source: Option<SocketAddr>, operation: Operation) -> bool {
        let table = lock(&self.0);
        let clear_at = table.get(&key(&table, source, operation));
        clear_at.is_some_and(|clear_at| is_over(*clear_at))
    }

    /// Counts a failure, and returns whether it was within the limit.
    pub(super) fn charge(&self, source: Option<SocketAddr>, operation: Operation) -> bool {
        let (mut table, now) = (lock(&self.0), Instant::now());
        let key = key(&table, source, operation);
        let clear_at = table.entry(key).or_insert(now);
        let is_within = !is_over(*clear_at);
        if is_within {
            *clear_at = now.max(*clear_at) + INTERVAL;
            // A full table is swept at most as often as its shared entry may fail.
            if table.len() >= MAX_SOURCES && key.0.is_none() {
                table.retain(|_, clear_at| now < *clear_at);
            }
        }
        is_within
    }
}

fn is_over(clear_at: Instant) -> bool {
    clear_at > Instant::now() + INTERVAL * (BURST - 1)
}

fn key(table: &HashMap<Key, Instant>, source: Option<SocketAddr>, operation: Operation) -> Key {
    let network = source.map(|source| match source.ip().to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    });
    let has_room = table.len() < MAX_SOURCES || table.contains_key(&(network, operation));
    (network.filter(|_| has_room), operation)
}

const BURST: u32 = 30;
const INTERVAL: Duration = Duration::from_millis(500);
const MAX_SOURCES: usize = 65_536;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_source_has_a_burst_and_then_a_rate() {
        let (throttle, join) = (Throttle::default(), Operation::Join);
        let [one, same_network, other] =
            ["[2001:db8::1]:1", "[2001:db8::2]:2", "[2001:db8:1::1]:1"].map(|it| it.parse().ok());
        let allowed = || (0..100).filter(|_| throttle.charge(one, join)).count();
        assert_eq!(allowed(), 30);
        assert!(throttle.is_spent(same_network, join));
        assert!(!throttle.is_spent(other, join) && !throttle.is_spent(one, Operation::Renew));
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(allowed(), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_table_stops_growing_and_empties_again() {
        let throttle = Throttle::default();
        let fail = |host: u32| {
            let source = SocketAddr::from((host.to_be_bytes(), 1));
            throttle.charge(Some(source), Operation::Join)
        };
        assert_eq!(
            (0..70_000).filter(|host| fail(*host)).count(),
            MAX_SOURCES + 30
        );
        assert_eq!(lock(&throttle.0).len(), MAX_SOURCES + 1);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(fail(u32::MAX));
        assert_eq!(lock(&throttle.0).len(), 1);
    }
}
