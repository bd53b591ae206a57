//! A store's URL, in the form that libpq takes.
//!
//! A password with a stray `@` or `&` spills into the parts that follow it. So no error here quotes
//! the URL, and what looks like such a spill is refused before a server or a resolver can repeat it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, TargetSessionAttrs};
use weftls_http::describe;
use weftls_pki::Certificate;
use zeroize::Zeroizing;

use super::tls::Tls;

/// All that it takes to connect.
pub(super) struct Url {
    pub(super) hosts: Vec<Host>,
    pub(super) shuffle_hosts: bool,
    /// For one host, from looking up its name to the end of the login.
    pub(super) connect_timeout: Duration,
    /// None means plaintext.
    pub(super) tls: Option<Tls>,
    /// Everything else. It names no host.
    pub(super) config: Config,
}

impl Url {
    /// `roots` count unless the URL has an `sslrootcert`.
    pub(super) fn parse(url: &str, roots: Option<&[Certificate]>) -> Result<Self, String> {
        let mut settings = Settings::parse(url)?;
        let hosts = Host::all(&mut settings)?;
        let order = settings.choice("load_balance_hosts", &["disable", "random"])?;
        let connect_timeout = match settings.take("connect_timeout").map(|text| text.parse()) {
            None | Some(Ok(..=0)) => CONNECT_TIMEOUT,
            Some(Ok(seconds)) => Duration::from_secs(i64::unsigned_abs(seconds)),
            Some(Err(_)) => return Err("connect_timeout is not a number of seconds".into()),
        };
        let mode = settings.choice("sslmode", &SSL_MODES)?;
        let tls = Tls::new(&mut settings, roots)?;
        let config = settings.into_config()?;

        // Whoever can write to the store can make tokens, so no mode falls back or skips a check.
        let wants_tls = match mode {
            Some("disable") => false,
            None | Some("allow" | "prefer") => {
                tls.is_asked_for()
                    || config.get_channel_binding() == ChannelBinding::Require
                    || !hosts.iter().all(Host::is_local)
            }
            Some(_) => true,
        };
        Ok(Self {
            hosts,
            shuffle_hosts: order == Some("random"),
            connect_timeout,
            tls: wants_tls.then_some(tls),
            config,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Host {
    /// What its certificate has to name, or else the folder of its unix socket.
    pub(super) name: String,
    /// Stands in for looking up the name.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl Host {
    pub(super) fn is_unix(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    fn is_local(&self) -> bool {
        match self.address.or(self.name.parse().ok()) {
            Some(address) => address.is_loopback(),
            None => self.name == "localhost" || self.is_unix(),
        }
    }

    fn all(settings: &mut Settings) -> Result<Vec<Self>, String> {
        let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|key| {
            let list = settings.take(key);
            let items = list.iter().flat_map(|list| list.split(','));
            items.map(str::to_owned).collect::<Vec<_>>()
        });
        let count = names.len().max(addresses.len());
        if !(1..=MAX_HOSTS).contains(&count) {
            return Err(format!("it needs from 1 to {MAX_HOSTS} hosts"));
        }
        let fits = |list: &[String]| list.is_empty() || list.len() == count;
        if !fits(&names) || !fits(&addresses) || !fits(&ports) && ports.len() > 1 {
            return Err("host, hostaddr and port are lists of different lengths".into());
        }
        let host = |index| {
            let item = |list: &[String]| {
                let item = list.get(index).or(list.first());
                item.filter(|item| !item.is_empty()).cloned()
            };
            let address = item(&addresses).map(|text| text.parse()).transpose();
            let port = item(&ports).map_or(Ok(5432), |text| text.parse());
            let name = item(&names).or(item(&addresses));
            Ok(Self {
                name: name.ok_or("a host has no name")?,
                address: address.map_err(|_| "hostaddr is not an IP address")?,
                port: port.map_err(|_| format!("a port is not a number; {ESCAPING}"))?,
            })
        };
        (0..count).map(host).collect()
    }
}

/// The parts of a URL by libpq's keywords. Each is taken out as it is understood.
pub(super) struct Settings(BTreeMap<String, Zeroizing<String>>);

impl Settings {
    pub(super) fn take(&mut self, key: &str) -> Option<Zeroizing<String>> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    /// Takes a setting that has to be one of `allowed`.
    pub(super) fn choice(
        &mut self,
        key: &str,
        allowed: &[&'static str],
    ) -> Result<Option<&'static str>, String> {
        let find = |value: Zeroizing<String>| {
            let found = allowed.iter().find(|word| **word == *value).copied();
            found.ok_or_else(|| format!("{key} has to be one of {}", allowed.join(", ")))
        };
        self.take(key).map(find).transpose()
    }

    fn parse(url: &str) -> Result<Self, String> {
        let rest = (url.strip_prefix("postgres://")).or(url.strip_prefix("postgresql://"));
        let rest = rest.ok_or("it has to be postgres://USER@HOST/DATABASE")?;
        // The `@` in `/db?user=a@b` does not end a login.
        let reaches_settings = |text: &str| {
            let query = text
                .split_once('/')
                .and_then(|(_, path)| path.split_once('?'));
            query.is_some_and(|(_, query)| query.contains('='))
        };
        let login = (rest.split_once('@')).filter(|(login, _)| !reaches_settings(login));
        let (login, rest) = login.unwrap_or(("", rest));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        if rest.contains('@') {
            return Err(format!("it has a second @; {ESCAPING}"));
        }
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (names, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
        let (names, ports) = (names.join(","), ports.join(","));

        let mut pairs = vec![
            ("user", user),
            ("password", password),
            ("host", &names),
            ("port", &ports),
            ("dbname", database),
        ];
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let pair = pair.split_once('=');
            pairs.push(pair.ok_or_else(|| format!("a setting has no value; {ESCAPING}"))?);
        }
        let mut settings = BTreeMap::new();
        for (key, value) in pairs {
            let value = percent_decode_str(value).decode_utf8();
            let value = Zeroizing::new(value.map_err(|_| "a part is not UTF-8")?.into_owned());
            if !key.ends_with("password") && value.contains("password=") {
                return Err("a password has to follow ? or &".into());
            }
            settings.insert(key.to_owned(), value);
        }
        Ok(Self(settings))
    }

    /// Hands the library the settings that it knows. Any other is refused, since it may be a guard.
    fn into_config(mut self) -> Result<Config, String> {
        let wanted = self.choice("target_session_attrs", &SESSION_KINDS)?;
        self.choice("gssencmode", &["disable", "prefer"])?;
        self.choice(
            "client_encoding",
            &["UTF8", "utf8", "UTF-8", "utf-8", "auto"],
        )?;
        let fallback = self.take("fallback_application_name");
        let name = self.take("application_name").or(fallback);
        let password = self.take("password");
        if let Some(count) = self.take("keepalives_count") {
            self.0.insert("keepalives_retries".into(), count);
        }
        let known = PASSED_ON.iter().filter_map(|key| {
            let value = self.take(key)?.replace('\\', r"\\").replace('\'', r"\'");
            Some(format!("{key}='{value}' "))
        });
        let config = known.collect::<String>().parse::<Config>();
        let mut config = config.map_err(|error| describe(&error))?;
        if let Some(key) = self.0.keys().next() {
            // Any other word may be the tail of a password.
            return Err(match UNSUPPORTED.contains(&key.as_str()) {
                true => format!("the setting {key} is not supported"),
                false => format!("it has a setting that is unknown; {ESCAPING}"),
            });
        }
        config.application_name(name.as_deref().map_or("weftls", String::as_str));
        if let Some(password) = password {
            config.password(password.as_bytes());
        }
        // A CA writes, so a standby must not be chosen unless nothing else is wanted.
        config.target_session_attrs(match wanted {
            Some("read-only" | "standby") => TargetSessionAttrs::ReadOnly,
            _ => TargetSessionAttrs::ReadWrite,
        });
        Ok(config)
    }
}

/// Splits `HOST`, `HOST:PORT` or `[ADDRESS]:PORT`.
fn split_port(host: &str) -> (&str, &str) {
    match host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => host.split_once(':').unwrap_or((host, "")),
    }
}

const SSL_MODES: [&str; 6] = [
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];
const SESSION_KINDS: [&str; 6] = [
    "any",
    "read-write",
    "primary",
    "prefer-standby",
    "read-only",
    "standby",
];
const PASSED_ON: [&str; 10] = [
    "user",
    "dbname",
    "options",
    "channel_binding",
    "sslnegotiation",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
];
const UNSUPPORTED: [&str; 8] = [
    "passfile",
    "service",
    "require_auth",
    "requirepeer",
    "sslcertmode",
    "sslcrldir",
    "krbsrvname",
    "replication",
];
const ESCAPING: &str = "in a password, write @ as %40, / as %2F and & as %26";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HOSTS: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str) -> Result<Url, String> {
        Url::parse(&format!("postgres://{rest}"), None)
    }

    #[test]
    fn hosts_are_read_as_libpq_reads_them() {
        for (url, expected) in [
            ("me@a,b:1,[::1]:2/db", "a:5432 b:1 ::1:2"),
            ("a/db?port=7", "a:7"),
            ("a:1/db?host=b,c", "b:1 c:1"),
            ("/db?host=a,b&port=1,2", "a:1 b:2"),
            ("%2Frun%2Fpg/db", "/run/pg:5432"),
            ("?hostaddr=10.0.0.1", "10.0.0.1:5432"),
            ("a:1/db?user=me@shop", "a:1"),
            ("me:p?w=/d@a/db?application_name=x@y", "a:5432"),
        ] {
            let hosts = parse(url).unwrap().hosts.into_iter();
            let hosts = hosts.map(|host| format!("{}:{}", host.name, host.port));
            assert_eq!(hosts.collect::<Vec<_>>().join(" "), expected, "{url}");
        }
    }

    #[test]
    fn settings_reach_the_connection() {
        let url = "m%40e:p%2Fw@a/d%20b?connect_timeout=2&application_name=it's&keepalives_count=4\
                   &options=-c%20search_path%3Dca%5C&gssencmode=disable&load_balance_hosts=random";
        let url = parse(url).unwrap();
        let config = &url.config;
        assert_eq!(config.get_user(), Some("m@e"));
        assert_eq!(config.get_password(), Some(&b"p/w"[..]));
        assert_eq!(config.get_dbname(), Some("d b"));
        assert_eq!(config.get_application_name(), Some("it's"));
        assert_eq!(config.get_options(), Some("-c search_path=ca\\"));
        assert_eq!(config.get_keepalives_retries(), Some(4));
        assert_eq!(url.connect_timeout.as_secs(), 2);
        assert!(url.shuffle_hosts);
        let any = parse("a?target_session_attrs=any").unwrap().config;
        assert_eq!(
            any.get_target_session_attrs(),
            TargetSessionAttrs::ReadWrite
        );
    }

    #[test]
    fn only_disable_puts_plaintext_on_the_network() {
        let has_tls = |url: String| parse(&url).unwrap().tls.is_some();
        for mode in SSL_MODES.into_iter().chain([""]) {
            for remote in ["db?", "localhost,db?", "localhost?hostaddr=10.0.0.1&"] {
                assert_eq!(
                    has_tls(format!("{remote}sslmode={mode}")),
                    mode != "disable"
                );
            }
            let is_demanded = mode == "require" || mode.starts_with("verify");
            assert_eq!(has_tls(format!("[::1]?sslmode={mode}")), is_demanded);
        }
        for setting in ["sslrootcert=system", "sslcert=a", "channel_binding=require"] {
            assert!(has_tls(format!("localhost?{setting}")), "{setting}");
        }
        assert!(!has_tls("localhost,%2Frun".into()));
        assert!(has_tls("%2Frun?hostaddr=10.0.0.1".into()));
    }

    #[test]
    fn a_mistake_is_named_and_no_part_of_the_password() {
        for (url, cause) in [
            ("me:a@hush@db/ca", "second @"),
            ("me:a@hush/b@db/ca", "second @"),
            ("me:a@hush?b=c@db/ca", "unknown"),
            ("me:hush/ca", "port is not a number"),
            ("db/ca&password=hush", "follow ? or &"),
            ("db/ca?sslrootcert=a?password=hush", "follow ? or &"),
            ("db/ca?password=a&hush=b", "unknown"),
            ("db/ca?password=a&hush", "no value"),
            ("db?sslmode=hush", "verify-full"),
            ("db?keepalives=hush", "keepalives"),
            ("db?connect_timeout=hush", "connect_timeout"),
            ("db?gssencmode=require", "gssencmode"),
            ("db?require_auth=scram-sha-256", "require_auth"),
            ("a,b,c?port=1,2", "different lengths"),
            ("a,b?hostaddr=::1", "different lengths"),
            ("a?hostaddr=::1,::2", "different lengths"),
            ("db?sslkey=hush", "needs sslcert"),
            ("db?client_encoding=hush", "client_encoding"),
            ("me:hush@/ca", "hosts"),
        ] {
            let error = parse(url).err().expect(url);
            assert!(
                error.contains(cause) && !error.contains("hush"),
                "{url}: {error}"
            );
        }
    }
}
