//! The commands that let hosts join.

use std::time::Duration;

use rustls::pki_types::UnixTime;
use serde_json::json;
use weftls_ca::CaDirectory;
use weftls_ca::directory::{TokenRecord, token_id};
use weftls_enroll::wire::{Fingerprint, Token};
use weftls_pki::Certificate;

use super::options::{Dir, MoreNames, lifetime};
use super::report::json_array;
use crate::values::duration;
use crate::wording::rfc3339;

#[derive(clap::Args)]
pub(super) struct Create {
    #[command(flatten)]
    dir: Dir,
    /// The common name that it grants, which is also a DNS name or IP address if it has that form
    #[arg(long)]
    name: String,
    #[command(flatten)]
    more_names: MoreNames,
    /// For how long it can be used
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = lifetime)]
    expires_in: Duration,
    /// How many hosts may join with it
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    uses: u32,
    /// Let its hosts renew for this long after their certificates have expired, up to 30d
    #[arg(long, default_value = "0", value_name = "DURATION", value_parser = duration)]
    renew_after_expiry: Duration,
}

impl Create {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let token = Token::generate(fingerprint(&ca)?)?;
        let request = self.more_names.request(self.name);
        ca.add_token(
            &token.hash(),
            &request,
            self.expires_in,
            self.uses,
            self.renew_after_expiry,
        )?;
        Ok([token.expose(), "\n"].concat())
    }
}

#[derive(clap::Args)]
pub(super) struct List {
    #[command(flatten)]
    dir: Dir,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl List {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let tokens = self.dir.open()?.tokens()?;
        let object = |token: &TokenRecord| {
            json!({
                "id": token.id,
                "state": state(token),
                "used": token.used,
                "uses": token.uses,
                "expires": rfc3339(token.expires).to_string(),
                "renew_after_expiry_seconds": token.grace.as_secs(),
                "subject": token.subject(),
                "names": token.alt_names(),
            })
        };
        let line = |token: &TokenRecord| {
            let (id, used, uses) = (&token.id, token.used, token.uses);
            let (state, expires, subject) = (state(token), rfc3339(token.expires), token.subject());
            let grace = match token.grace.is_zero() {
                true => String::new(),
                false => format!("renews {} late  ", humantime::format_duration(token.grace)),
            };
            format!("{id}  {state:9}  {used}/{uses} used  {expires}  {grace}{subject}\n")
        };
        Ok(match self.json {
            true => json_array(tokens.iter().map(object)),
            false => tokens.iter().map(line).collect(),
        })
    }
}

fn state(token: &TokenRecord) -> &'static str {
    match token.expires < UnixTime::now() {
        _ if token.withdrawn => "withdrawn",
        _ if token.used >= token.uses => "spent",
        true => "expired",
        false => "valid",
    }
}

#[derive(clap::Args)]
pub(super) struct Withdraw {
    #[command(flatten)]
    dir: Dir,
    /// Its id from `weftls ca tokens`, or the token itself
    id: String,
}

impl Withdraw {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let id = match self.id.trim().starts_with(Token::PREFIX) {
            true => token_id(&self.id.parse::<Token>()?.hash()),
            false => self.id,
        };
        let token = self.dir.open()?.withdraw(&id)?;
        let (subject, used) = (token.subject(), token.used);
        Ok(format!(
            "withdrew token {id} for {subject}; {used} host(s) had joined with it, and they stay\n"
        ))
    }
}

#[derive(clap::Args)]
pub(super) struct Identify {
    #[command(flatten)]
    dir: Dir,
}

impl Identify {
    pub(super) fn run(self) -> anyhow::Result<String> {
        Ok(format!("{}\n", fingerprint(&self.dir.open()?)?))
    }
}

/// Names the oldest root in use. Links lead only forward, so a newcomer that started from a newer
/// one would refuse the peers that have not renewed yet.
fn fingerprint(ca: &CaDirectory) -> anyhow::Result<Fingerprint> {
    let current = ca.published()?.current;
    let reach = |root: &&Certificate| {
        let vouched = current.vouched_roots(std::slice::from_ref(root));
        (vouched.contains(ca.root()), vouched.len())
    };
    let roots = current.roots();
    // The oldest root vouches for the most. On a tie `max_by_key` takes the last, the CA's own.
    let oldest = roots.iter().chain([ca.root()]).max_by_key(reach);
    Ok(Fingerprint::of(
        oldest.unwrap_or(ca.root()),
        ca.certificate(),
    ))
}
