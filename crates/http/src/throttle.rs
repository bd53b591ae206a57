//! A limit on how often something may happen for one key: a burst, and then a steady rate.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;
use weftls_os::sync::lock;

/// A token bucket for each key, in a table of bounded size.
#[derive(Debug)]
pub struct Throttle<K> {
    burst: u32,
    interval: Duration,
    /// When each key will have its whole burst again. Keys that find the table full share `None`.
    table: Mutex<HashMap<Option<K>, Instant>>,
}

impl<K: Eq + Hash> Throttle<K> {
    /// Allows each key `burst` at once, and then one in each `interval`.
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self {
            burst,
            interval,
            table: Mutex::default(),
        }
    }

    /// Counts one, and returns whether it was within the limit.
    pub fn charge(&self, key: K) -> bool {
        self.take(key).is_ok()
    }

    /// Counts one, or says how long it is until that is within the limit.
    pub fn take(&self, key: K) -> Result<(), Duration> {
        let mut table = lock(&self.table);
        let now = Instant::now();
        let place = place(&table, key);
        let is_full = place.is_none();
        let clear_at = table.entry(place).or_insert(now);
        let wait = (*clear_at - now).saturating_sub(self.interval * (self.burst - 1));
        if !wait.is_zero() {
            return Err(wait);
        }
        *clear_at = now.max(*clear_at) + self.interval;
        // So a full table is swept no more often than its shared entry allows.
        if is_full {
            table.retain(|_, clear_at| now < *clear_at);
        }
        Ok(())
    }
}

fn place<K: Eq + Hash>(table: &HashMap<Option<K>, Instant>, key: K) -> Option<K> {
    let own = Some(key);
    let has_room = table.len() < MAX_KEYS || table.contains_key(&own);
    own.filter(|_| has_room)
}

const MAX_KEYS: usize = 65_536;

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_key_has_a_burst_and_then_a_rate() {
        let throttle = Throttle::new(30, SECOND / 2);
        let allowed = || (0..100).filter(|_| throttle.charge("one")).count();
        assert_eq!(allowed(), 30);
        assert_eq!(throttle.take("one"), Err(SECOND / 2));
        assert!(throttle.charge("other"));
        tokio::time::advance(2 * SECOND).await;
        assert_eq!(allowed(), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_table_stops_growing_and_empties_again() {
        let throttle = Throttle::new(3, SECOND);
        let allowed = (0..70_000).filter(|key| throttle.charge(*key)).count();
        assert_eq!(allowed, MAX_KEYS + 3);
        assert_eq!(lock(&throttle.table).len(), MAX_KEYS + 1);
        tokio::time::advance(2 * SECOND).await;
        assert!(throttle.charge(-1));
        assert_eq!(lock(&throttle.table).len(), 1);
    }
}
