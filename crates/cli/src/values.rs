//! Parsers and checks for the values of flags.

use std::fmt::Display;
use std::time::Duration;

use clap::error::ErrorKind;
use weftls_proxy::Address;

/// Parses an address that can be dialled.
pub(crate) fn target(text: &str) -> anyhow::Result<Address> {
    match text.parse()? {
        Address::Systemd(_) => anyhow::bail!("a systemd socket can only be listened on"),
        address => Ok(address),
    }
}

/// Parses `true` or `false`, in any of their usual spellings.
pub(crate) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// Parses a time such as `90s` or `1h30m`.
pub(crate) fn duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!(duration <= TEN_YEARS, "that is over ten years");
    Ok(duration)
}

/// Parses a time that cannot be zero.
pub(crate) fn timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = duration(text)?;
    anyhow::ensure!(!timeout.is_zero(), "it must be more than zero");
    Ok(timeout)
}

/// An error that ends the process with status 2.
pub(crate) fn usage(message: impl Display) -> anyhow::Error {
    clap::Error::raw(ErrorKind::ValueValidation, format!("{message}\n")).into()
}

/// Refuses `--quic` with an address that has no UDP port.
pub(crate) fn check_quic(quic: bool, address: &Address) -> anyhow::Result<()> {
    match quic && address.host().is_none() {
        true => Err(usage(format!("--quic needs HOST:PORT, not {address}"))),
        false => Ok(()),
    }
}

/// Refuses a plaintext address that is not on this machine, unless `--unsafe-FLAG` has `waived` that.
pub(crate) fn keep_plaintext_local(
    flag: &str,
    address: &Address,
    waived: bool,
) -> anyhow::Result<()> {
    match waived || address.is_local() {
        true => Ok(()),
        false => Err(usage(format!(
            "--{flag} {address} would put plaintext on the network: \
             use loopback or a unix socket, or pass --unsafe-{flag}"
        ))),
    }
}

const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
