use super::window::{BUDGET, MAX_WINDOW, MIN_WINDOW};
use super::*;

#[test]
fn only_a_whole_stream_looks_complete() {
    let mut random = fastrand::Rng::with_seed(9000);
    for _ in 0..50 {
        // Written out by hand, since the format is released.
        let (mut wire, mut payload) = (vec![0], Vec::new());
        for _ in 0..random.usize(..5) {
            let frame: Vec<_> = (0..random.usize(1..30)).map(|_| random.u8(..2)).collect();
            wire.extend([0, 0, 0, frame.len() as u8]);
            wire.extend(&frame);
            payload.extend(frame);
        }
        wire.extend([0; 4]);
        for length in 0..=wire.len() {
            let mut channel = Channel::new(&Arc::default());
            let size = random.usize(1..6);
            let mut pieces: Vec<_> = (0..)
                .step_by(size)
                .zip(wire[..length].chunks(size))
                .collect();
            random.shuffle(&mut pieces);
            for (offset, bytes) in pieces {
                channel.receive(offset, bytes).unwrap();
            }
            let received = drain(&mut channel);
            assert!(payload.starts_with(&received));
            assert_eq!(channel.has_ended(), length == wire.len());
            assert!(!channel.has_ended() || received == payload);
        }
    }
}

#[test]
fn a_peer_that_breaks_the_rules_is_named_for_it() {
    let overrun = [&[0, 1, 0, 1][..], &[7; (64 << 10) + 1]].concat();
    for (frames, complaint) in [
        (&overrun[..], "overran its window"),
        (&[0, 0, 0, 0, 0, 0, 0, 1, 7], "went on after its end"),
        (&[0; 8], "went on after its end"),
        (&[1, 0, 0, 1], "took more than was sent"),
        (&[2, 0x1f, 0, 1], "made the window too large"),
        (&[3, 0, 0, 1], "gave back more than it had"),
        (&[4, 0, 0, 0], "sent an unknown kind of frame"),
    ] {
        let mut channel = Channel::new(&Arc::default());
        channel.receive(0, &[0]).unwrap();
        assert_eq!(channel.receive(1, frames), Err(Violation(complaint)));
    }
}

#[test]
fn bytes_behind_a_lost_packet_are_bounded_by_their_gaps_and_not_by_their_packets() {
    let fill = |step: u64| {
        let mut channel = Channel::new(&Arc::default());
        (1..60_000).try_for_each(|place| channel.receive(place * step, &[0]))
    };
    assert_eq!(fill(1), Ok(()));
    assert_eq!(fill(2), Err(Violation("sent too much out of order")));
}

#[tokio::test(start_paused = true)]
async fn windows_grow_within_the_budget_and_idle_streams_give_it_back() {
    let budget = Arc::default();
    let mut streams: Vec<_> = (0..60).map(|_| Pair::new(&budget)).collect();
    let windows: Vec<_> = streams.iter_mut().map(Pair::ramp_up).collect();
    assert_eq!(windows[0], MAX_WINDOW);
    assert!(windows[20] > MIN_WINDOW, "the first streams took it all");
    assert!(windows.iter().all(|window| *window >= MIN_WINDOW));
    assert!(windows.iter().map(|size| size - MIN_WINDOW).sum::<u32>() <= BUDGET);
    assert!(Pair::new(&budget).ramp_up() < MAX_WINDOW);

    for stream in &mut streams[..30] {
        stream.sender.look();
        stream.sender.look();
        stream.settle();
        assert_eq!(stream.fill(), MIN_WINDOW);
    }
    streams.truncate(30);
    assert_eq!(Pair::new(&budget).ramp_up(), MAX_WINDOW);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_keeps_the_small_window() {
    let mut pair = Pair::new(&Arc::default());
    for _ in 0..10 {
        assert_eq!(pair.fill(), MIN_WINDOW);
        tokio::time::sleep(Duration::from_millis(100)).await;
        pair.settle();
    }
}

#[test]
fn the_sender_waits_until_the_last_byte_has_left_the_receiver() {
    let mut pair = Pair::new(&Arc::default());
    pair.fill();
    drain(&mut pair.receiver);
    let mut after = |moved, waiting| {
        pair.receiver.report(moved, waiting);
        pair.exchange();
        pair.sender.look()
    };
    assert_eq!(after(false, true), (1, true));
    assert_eq!(after(false, true), (1, true), "a stall is no progress");
    assert_eq!(after(true, true), (2, true));
    assert_eq!(after(false, false), (3, false));
}

/// The two ends of a stream on which only one sends payload.
struct Pair {
    sender: Channel,
    receiver: Channel,
}

impl Pair {
    fn new(budget: &Arc<Budget>) -> Self {
        let [mut sender, mut receiver] = [(); 2].map(|()| Channel::new(budget));
        sender.parse(&[0]).unwrap();
        receiver.parse(&[0]).unwrap();
        Self { sender, receiver }
    }

    /// Sends until the window is full, and says how much that took.
    fn fill(&mut self) -> u32 {
        let mut total = 0;
        while let Some((frame, count)) = self.sender.frame(&[7; 50_000]) {
            self.receiver.parse(&frame).unwrap();
            total += count as u32;
        }
        total
    }

    /// Has the reader take everything.
    fn settle(&mut self) {
        while self.receiver.take(|| Duration::from_millis(10)).is_some() {}
        self.receiver.report(false, false);
        self.exchange();
    }

    fn exchange(&mut self) {
        self.sender.parse(&self.receiver.window_frames()).unwrap();
        self.receiver.parse(&self.sender.window_frames()).unwrap();
    }

    /// Sends to a quick reader for some round trips, and returns the last window.
    fn ramp_up(&mut self) -> u32 {
        let mut window = 0;
        for _ in 0..7 {
            window = self.fill();
            self.settle();
        }
        window
    }
}

fn drain(channel: &mut Channel) -> Vec<u8> {
    let chunks = std::iter::from_fn(|| channel.take(Duration::default));
    chunks.flat_map(|chunk| chunk.bytes().to_vec()).collect()
}
