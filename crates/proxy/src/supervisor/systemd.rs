//! The notifications of sd_notify(3). Without `NOTIFY_SOCKET` they do nothing.
//!
//! The sd-notify crate will not do: it cannot reach an abstract socket, and may block for good.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, io};

use rustix::time::{ClockId, clock_gettime};

pub(super) fn ready() {
    notify("READY=1");
}

pub(super) fn reloading() {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.as_micros()));
}

pub(super) fn stopping() {
    notify("STOPPING=1");
}

/// Answers `WatchdogSec=`, if the unit sets it.
pub(super) async fn keep_alive() -> Infallible {
    let period = env::var("WATCHDOG_USEC").ok().and_then(|n| n.parse().ok());
    let Some(period @ 1..) = period else {
        return std::future::pending().await;
    };
    loop {
        notify("WATCHDOG=1");
        tokio::time::sleep(Duration::from_micros(period) / 2).await;
    }
}

fn notify(message: &str) {
    let Some(path) = env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    if let Err(error) = send(&path, message) {
        tracing::warn!(error = error.to_string(), "cannot notify systemd");
    }
}

fn send(path: &OsStr, message: &str) -> io::Result<usize> {
    let address = match path.as_encoded_bytes() {
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => {
            use std::os::linux::net::SocketAddrExt;
            SocketAddr::from_abstract_name(name)?
        }
        _ => SocketAddr::from_pathname(path)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    socket.send_to_addr(message.as_bytes(), &address)
}
