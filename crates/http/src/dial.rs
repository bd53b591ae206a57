//! Connecting to whichever of several addresses answers.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use tokio::net::{TcpStream, ToSocketAddrs, lookup_host};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// Connects to the first address of a name that answers. The caller sets the deadline.
pub async fn connect(address: impl ToSocketAddrs) -> io::Result<TcpStream> {
    let attempts: Vec<_> = (lookup_host(address).await?)
        .map(TcpStream::connect)
        .collect();
    let stream = race(attempts).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Returns the first of `attempts` to succeed, or else all their errors.
///
/// Each starts once the one before has failed or had a short lead, so a silent one hides no other.
pub async fn race<T: Send + 'static>(
    attempts: Vec<impl Future<Output = io::Result<T>> + Send + 'static>,
) -> io::Result<T> {
    let (mut waiting, mut running) = (attempts.into_iter(), JoinSet::new());
    // Sorted, so that the message stays the same for as long as the faults do.
    let mut failures = BTreeSet::new();
    loop {
        if let Some(attempt) = waiting.next() {
            running.spawn(attempt);
        }
        tokio::select! {
            ended = running.join_next() => match ended.transpose()? {
                Some(Ok(winner)) => return Ok(winner),
                Some(Err(error)) => drop(failures.insert(error.to_string())),
                None => break,
            },
            () = sleep(LEAD), if waiting.len() > 0 => {}
        }
    }
    let failures: Vec<_> = failures.into_iter().collect();
    Err(io::Error::other(match failures.is_empty() {
        true => "there is no address to try".into(),
        false => failures.join("; "),
    }))
}

/// As RFC 8305 recommends.
const LEAD: Duration = Duration::from_millis(250);

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// Each attempt ends as given after so many milliseconds. Also returns how long it all took.
    async fn run(
        attempts: &[(u64, Result<&'static str, &'static str>)],
    ) -> (Result<&'static str, String>, u128) {
        let attempt = |&(millis, outcome): &(u64, Result<_, &'static str>)| async move {
            sleep(Duration::from_millis(millis)).await;
            outcome.map_err(io::Error::other)
        };
        let start = Instant::now();
        let outcome = race(attempts.iter().map(attempt).collect()).await;
        let outcome = outcome.map_err(|error| error.to_string());
        (outcome, start.elapsed().as_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_is_preferred_but_hides_no_other() {
        assert_eq!(run(&[(200, Ok("a")), (0, Ok("b"))]).await, (Ok("a"), 200));
        assert_eq!(run(&[(9000, Ok("a")), (5, Ok("b"))]).await, (Ok("b"), 255));
        assert_eq!(run(&[(5, Err("a")), (5, Ok("b"))]).await, (Ok("b"), 10));
        assert_eq!(run(&[(900, Ok("a")), (5, Err("b"))]).await, (Ok("a"), 900));
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_names_each_cause_once() {
        let (outcome, _) = run(&[(1, Err("b")), (1, Err("a")), (1, Err("b"))]).await;
        assert_eq!(outcome.unwrap_err(), "a; b");
        assert_eq!(run(&[]).await.0.unwrap_err(), "there is no address to try");
    }
}
