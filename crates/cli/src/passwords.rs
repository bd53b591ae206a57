//! Keeping the password of a store's URL out of every message, wherever it was typed.

use std::borrow::Cow;
use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue};

use crate::values::usage;

/// Refuses a password in any argument but a store's URL or a hook's command. As a path or a name
/// it would end up in messages, logs and certificates.
pub(crate) fn refuse_misplaced(arguments: &[OsString]) -> anyhow::Result<()> {
    let (mut previous, mut has_flags) = (Cow::default(), true);
    for (index, argument) in arguments.iter().enumerate() {
        let argument = argument.to_string_lossy();
        let flag = argument.split_once('=').map_or("", |(flag, _)| flag);
        let is_expected = (TAKERS.iter()).any(|taker| [flag, &previous].contains(taker));
        if !(has_flags && is_expected) && is_in(&argument) {
            return Err(usage(format!("argument {index} {MISPLACED}")));
        }
        has_flags &= argument != "--";
        previous = argument;
    }
    Ok(())
}

pub(crate) fn is_in(text: &str) -> bool {
    hide(text) != text
}

/// `text` without the logins of stores' URLs, and without settings such as `password=`.
pub(crate) fn hide(text: &str) -> String {
    // Lower-casing ASCII moves no byte.
    let lower = text.to_ascii_lowercase();
    let mut secrets = Vec::new();
    for scheme in SCHEMES {
        for (start, _) in lower.match_indices(&format!("{scheme}:/")) {
            let start = start + scheme.len() + 1;
            let login = lower[start..].rfind('@').map(|end| start..start + end);
            // Valkey's own client takes a lone word as the password.
            let has_password = |login: &str| login.contains(':') || !scheme.starts_with("postgres");
            secrets.extend(login.filter(|login| has_password(&lower[login.clone()])));
        }
    }
    for key in ["password=", "?pass=", "&pass="] {
        for (start, _) in lower.match_indices(key) {
            let start = start + key.len();
            let length = lower[start..].find(": ").unwrap_or(lower.len() - start);
            secrets.push(start..start + length);
        }
    }
    let start = secrets.iter().map(|secret| secret.start).min();
    match start.zip(secrets.iter().map(|secret| secret.end).max()) {
        Some((start, end)) => format!("{}...{}", &text[..start], &text[end..]),
        None => text.to_owned(),
    }
}

/// clap quotes an argument that it cannot use. This hides one that may be a piece of a URL, as when
/// the scheme was left out or the shell has split a password at a space.
pub(crate) fn hide_pieces(mut error: clap::Error) -> clap::Error {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue};
    for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
        if let Some(ContextValue::String(argument)) = error.get(kind)
            && let Some((_, host)) = argument.rsplit_once('@')
        {
            error.insert(kind, ContextValue::String(format!("...@{host}")));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

pub(crate) const MISPLACED: &str = "holds a database's password, which belongs only after --store";
const TAKERS: [&str; 2] = ["--store", "--exec"];
const SCHEMES: [&str; 6] = [
    "postgres",
    "postgresql",
    "redis",
    "rediss",
    "valkey",
    "valkeys",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_be_a_password_is_hidden() {
        for (text, hidden) in [
            ("a: Postgres://me:x @y@db/ca: b", "a: Postgres:...@db/ca: b"),
            ("./postgres:/me:x@db/ca.crt", "./postgres:...@db/ca.crt"),
            ("rediss://x@db", "rediss:...@db"),
            ("db?password=x y: not found", "db?password=...: not found"),
            ("redis+unix:///a?pass=x", "redis+unix:///a?pass=..."),
        ] {
            assert_eq!(hide(text), hidden);
        }
        for text in ["postgres://me@db:1/ca", "unix:/run/a@b", "redis:6379", "é"] {
            assert!(!is_in(text), "{text}");
        }
    }

    #[test]
    fn a_store_and_a_hook_may_have_one() {
        let check = |line: &str| {
            let arguments: Vec<_> = line.split(' ').map(OsString::from).collect();
            refuse_misplaced(&arguments).is_ok()
        };
        assert!(check("weftls --store redis://:x@db --exec=psql?password=x"));
        assert!(!check("weftls --store=a redis://:x@db"));
        assert!(!check("weftls -- --store redis://:x@db"));
    }
}
