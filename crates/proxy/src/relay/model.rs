//! A client's relay and a server's, between two programs that behave in random ways.
//!
//! TLS and QUIC are real. The kernel and the network are simulated, and the clock is paused.

use std::future::pending;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use self::rig::{Running, Tunnel};
use self::tcp::Tcp;
use self::udp::Udp;
use super::{Ended, Rules};
use crate::leg::Leg;

mod endings;
mod rig;
mod tcp;
mod udp;

#[tokio::test(start_paused = true)]
async fn any_two_programs_over_tls() {
    for seed in 0..seeds(150) {
        let capacity = Rng::with_seed(!seed).usize(20_000..200_000);
        converse(seed, rig::tls_pair(Tcp::pair(capacity)).await, Carrier::Tls).await;
    }
}

#[tokio::test(start_paused = true)]
async fn any_two_programs_on_each_stream_of_one_tunnel() {
    for first in (0..seeds(100)).step_by(20) {
        let tunnel = Tunnel::new(Udp::pair(first, 100)).await;
        let mut conversations = JoinSet::new();
        for seed in first..first + 20 {
            conversations.spawn(converse(seed, tunnel.open().await, Carrier::Tunnel));
        }
        conversations.join_all().await;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Carrier {
    Tls,
    Tunnel,
}

/// Runs two random programs against each other, and checks what became of them.
async fn converse(seed: u64, legs: [impl Leg + 'static; 2], carrier: Carrier) {
    let mut random = Rng::with_seed(seed);
    let mut programs = [(); 2].map(|()| Program::random(&mut random));
    // Two that wait for each other would deadlock with no proxy between them too.
    let eager = &mut programs[random.usize(..2)];
    eager.answers = false;
    if eager.reader == Reader::AfterWriting {
        eager.reader = Reader::Fast;
    }
    let [(a, relay_a), (b, relay_b)] =
        legs.map(|leg| rig::start(leg, random.usize(20_000..200_000), RULES));
    let (record_a, record_b) = tokio::join!(programs[0].run(&a), programs[1].run(&b));
    let records = [record_a, record_b];
    // Aborting one would end the other.
    let relays: [_; 2] = tokio::join!(outcome(relay_a), outcome(relay_b)).into();
    let story = format!("seed {seed}\n{programs:?}\n{records:?}\n{relays:?}");

    let did = |ending| (0..2).any(|n| records[n].ended && programs[n].ending == ending);
    let stalls = programs
        .iter()
        .any(|program| program.reader == Reader::Stalled);
    for (n, peer) in [(0, 1), (1, 0)] {
        let (own, other) = (&records[n], &records[peer]);
        let peer_closed = other.ended && programs[peer].ending == Ending::HalfClose;
        if own.saw == Some(Saw::End) {
            let is_whole = peer_closed && own.received == programs[peer].length;
            assert!(is_whole, "a cut stream looked complete: {story}");
        }
        let reads_steadily = !matches!(programs[n].reader, Reader::Stalled | Reader::Pausing);
        if let (Some(accepted), None, true) = (other.reset_after, own.reset_after, reads_steadily) {
            let is_whole = own.received == accepted && own.saw == Some(Saw::Reset);
            assert!(is_whole, "bytes before a reset were lost: {story}");
        }
        if !did(Ending::Reset) && !stalls {
            let is_whole = own.received == other.sent && (own.saw == Some(Saw::End)) == peer_closed;
            assert!(is_whole, "bytes or their end were lost: {story}");
        }
    }

    let clean = |(ended, _): &(Option<Ended>, Instant)| *ended == Some(Ended::Clean);
    // Over TCP, a late reset looks like the far proxy's timeout, which a half-closed reader outlasts.
    let may_wait = |n: usize| {
        let timeout = records[n].last_active + RULES.close_timeout;
        carrier == Carrier::Tls
            && (programs[n].reader, programs[n].ending) == (Reader::Stalled, Ending::HalfClose)
            && relays[1 - n].is_some_and(|(_, at)| at + Duration::from_secs(1) >= timeout)
    };
    if did(Ending::Reset) || (did(Ending::HalfClose) && !stalls) {
        let limit = 2 * RULES.close_timeout + Duration::from_secs(15);
        let deadline = records[0].last_active.max(records[1].last_active) + limit;
        let in_time = |n: usize| may_wait(n) || relays[n].is_some_and(|(_, at)| at <= deadline);
        assert!((0..2).all(in_time), "a slot was held: {story}");
    } else if !did(Ending::HalfClose) && !did(Ending::Reset) {
        assert_eq!(relays, [None, None], "an open connection ended: {story}");
    }
    if !stalls
        && programs
            .iter()
            .all(|program| program.ending == Ending::HalfClose)
    {
        let both = relays.iter().flatten().filter(|relay| clean(relay)).count() == 2;
        assert!(both, "a connection that made progress was cut: {story}");
    } else if records.iter().any(|record| record.reset_after.is_some()) {
        let none = !relays.iter().flatten().any(clean);
        assert!(none, "a reset was counted as clean: {story}");
    }
}

/// How a relay ended, with `None` inside for a cut, and when.
async fn outcome(relay: Running) -> Option<(Option<Ended>, Instant)> {
    if !relay.is_finished() {
        relay.abort();
    }
    match relay.await {
        Err(error) if error.is_cancelled() => None,
        joined => joined.map(|(ended, at)| Some((ended.ok(), at))).unwrap(),
    }
}

/// A caller or a backend.
#[derive(Debug)]
struct Program {
    length: usize,
    /// It writes this many bytes at a time, with this pause between.
    pace: (usize, Duration),
    /// It starts writing only when it has read to the end.
    answers: bool,
    reader: Reader,
    ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reader {
    Fast,
    /// At 24 kB/s.
    Slow,
    /// It starts after three times the close timeout.
    Pausing,
    Stalled,
    AfterWriting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    HalfClose,
    /// When it has written everything, or has tried to for a while.
    Reset,
    Never,
}

#[derive(Debug)]
struct Record {
    sent: usize,
    ended: bool,
    /// How many bytes the proxy's kernel had taken when the program reset.
    reset_after: Option<usize>,
    received: usize,
    saw: Option<Saw>,
    last_active: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Saw {
    End,
    Reset,
}

impl Program {
    fn random(random: &mut Rng) -> Self {
        use {Ending::*, Reader::*};

        let longest = random.choice([1, 2_000, 100_000, DATA.len()]).unwrap();
        let length = random.usize(..longest);
        let readers = [Fast, Fast, Slow, Slow, Pausing, Stalled, AfterWriting];
        let reader = random.choice(readers).unwrap();
        let trickles = reader != AfterWriting && random.u8(..4) == 0;
        Self {
            length,
            pace: match trickles {
                true => (length / 4 + 1, RULES.close_timeout / 2),
                false => (random.usize(1_000..100_000), Duration::ZERO),
            },
            // A pause with every byte in the program's own kernel is silence, like any other.
            answers: matches!(reader, Fast | Slow) && random.bool(),
            reader,
            ending: random
                .choice([HalfClose, HalfClose, HalfClose, Reset, Never])
                .unwrap(),
        }
    }

    /// Runs for long enough that everything which will ever happen has happened.
    async fn run(&self, socket: &Tcp) -> Record {
        let (has_read, has_written, has_reset) = (Notify::new(), Notify::new(), Notify::new());
        let (mut sent, mut ended, mut reset_after) = (0, false, None);
        let (mut received, mut saw, mut write_failed) = (0, None, false);
        let [mut last_write, mut last_read] = [Instant::now(); 2];

        let writing = async {
            if self.answers {
                has_read.notified().await;
            }
            let patience = match self.ending {
                Ending::Reset => Duration::from_secs(9),
                _ => HORIZON,
            };
            let written = timeout(patience, async {
                for piece in DATA[..self.length].chunks(self.pace.0) {
                    sleep(self.pace.1).await;
                    socket.clone().write_all(piece).await?;
                    (sent, last_write) = (sent + piece.len(), Instant::now());
                }
                std::io::Result::Ok(())
            });
            write_failed = matches!(written.await, Ok(Err(_)));
            has_written.notify_one();
            match self.ending {
                _ if write_failed => return,
                Ending::Never => return,
                Ending::HalfClose => socket.clone().shutdown().await.unwrap(),
                Ending::Reset => {
                    reset_after = Some(socket.reset());
                    has_reset.notify_one();
                }
            }
            (ended, last_write) = (true, Instant::now());
        };
        let reading = async {
            match self.reader {
                Reader::Fast | Reader::Slow => {}
                Reader::Pausing => sleep(3 * RULES.close_timeout).await,
                Reader::Stalled => pending().await,
                Reader::AfterWriting => has_written.notified().await,
            }
            let mut buffer = vec![0; 12_000];
            saw = loop {
                let count = match socket.clone().read(&mut buffer).await {
                    // If a write has taken the error, a read sees an end with no FIN behind it.
                    Ok(0) if socket.has_fin() => break Some(Saw::End),
                    Ok(0) | Err(_) => break Some(Saw::Reset),
                    Ok(count) => count,
                };
                assert!(buffer[..count] == DATA[received..][..count]);
                (received, last_read) = (received + count, Instant::now());
                if self.reader == Reader::Slow {
                    sleep(Duration::from_micros(count as u64 * 1_000 / 24)).await;
                }
            };
            if saw == Some(Saw::End) {
                has_read.notify_one();
            }
        };
        let reading = async {
            tokio::select! {
                biased;
                () = has_reset.notified() => {}
                () = reading => {}
            }
        };
        let _ = timeout(HORIZON, async {
            tokio::join!(writing, reading, pending::<()>())
        })
        .await;
        Record {
            sent,
            ended,
            reset_after,
            received,
            saw,
            last_active: last_write.max(last_read),
        }
    }
}

/// `WEFTLS_MODEL_SEEDS` makes a longer run.
fn seeds(default: u64) -> u64 {
    std::env::var("WEFTLS_MODEL_SEEDS").map_or(default, |count| count.parse().unwrap())
}

static DATA: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut data = vec![0; 700_000];
    Rng::with_seed(1).fill(&mut data);
    data
});

const RULES: Rules = Rules {
    close_timeout: Duration::from_secs(4),
    allow_unclean_close: false,
};
const HORIZON: Duration = Duration::from_secs(200);
