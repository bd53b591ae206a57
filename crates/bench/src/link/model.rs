//! When a packet arrives, on a link that delays and paces and never loses.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct Link {
    pub(super) rtt: Duration,
    pub(super) bits_per_second: f64,
}

impl Link {
    pub(super) const IDEAL: Self = Self {
        rtt: Duration::ZERO,
        bits_per_second: f64::INFINITY,
    };
}

/// One direction of a link, with a queue of any length in front of it.
pub(super) struct Wire {
    link: Link,
    free_at: Option<Instant>,
}

impl Wire {
    pub(super) fn new(link: Link) -> Self {
        Self {
            link,
            free_at: None,
        }
    }

    /// Queues an IP packet, and says when its last bit arrives.
    pub(super) fn carry(&mut self, sent: Instant, bytes: usize) -> Instant {
        let start = self.free_at.map_or(sent, |free| free.max(sent));
        let end = start + Duration::from_secs_f64(8.0 * bytes as f64 / self.link.bits_per_second);
        self.free_at = Some(end);
        end + self.link.rtt / 2
    }
}

/// A TCP sender in slow start. Each segment is acknowledged at once, and that takes no bandwidth.
pub(super) struct SlowStart {
    wire: Wire,
    acknowledged: Vec<Instant>,
}

impl SlowStart {
    pub(super) fn new(link: Link) -> Self {
        Self {
            wire: Wire::new(link),
            acknowledged: Vec::new(),
        }
    }

    /// Sends the next segment as soon as the window allows, and says when it arrives.
    pub(super) fn carry(&mut self, written: Instant, bytes: usize) -> Instant {
        // An acknowledgement frees one place in the window and adds another.
        let beyond_window = self.acknowledged.len().checked_sub(INITIAL_WINDOW);
        let sent = beyond_window.map_or(written, |count| written.max(self.acknowledged[count / 2]));
        let arrival = self.wire.carry(sent, bytes);
        self.acknowledged.push(arrival + self.wire.link.rtt / 2);
        arrival
    }
}

/// In segments, as in RFC 6928 and Linux.
const INITIAL_WINDOW: usize = 10;

#[cfg(test)]
mod tests {
    use super::*;

    fn arrivals_ms(bits_per_second: f64, segments: usize) -> Vec<u128> {
        let rtt = Duration::from_millis(100);
        let (mut sender, start) = (
            SlowStart::new(Link {
                rtt,
                bits_per_second,
            }),
            Instant::now(),
        );
        let mut send = || (sender.carry(start, 1500) - start).as_micros().div_ceil(10) / 100;
        (0..segments).map(|_| send()).collect()
    }

    #[test]
    fn a_fast_link_carries_ten_segments_then_twenty_then_forty() {
        let expected = [vec![50; 10], vec![150; 20], vec![250; 40], vec![350]].concat();
        assert_eq!(arrivals_ms(f64::INFINITY, 71), expected);
    }

    #[test]
    fn on_a_slow_link_the_window_opens_before_it_binds() {
        assert_eq!(
            arrivals_ms(1e6, 30),
            Vec::from_iter((1..=30).map(|n| 50 + 12 * n))
        );
    }
}
