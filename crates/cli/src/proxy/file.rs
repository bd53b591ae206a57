//! `weftls run`: many routes from one file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use weftls_pki::Usage;
use weftls_proxy::{Config, CredentialFiles, MAX_ROUTES, Route};

use self::document::{Document, Kind, Mistake, Section, Setting};
use self::keys::{Keys, blame};
use super::access::{AllowArgs, VerifyArgs};
use super::daemon::{LimitArgs, ProcessArgs, StartArgs};
use super::keydist::KeydistArgs;
use super::route::{ClientRoute, ServerRoute};
use super::tls::{CredentialArgs, PolicyArgs, SigningArgs};

mod document;
mod keys;

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// The routes, in TOML. Each key is a flag of `weftls server` or `weftls client`
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    start: StartArgs,
}

impl RunArgs {
    pub(crate) fn run(self) -> Result<()> {
        let service = format!("run {}", std::path::absolute(&self.config)?.display());
        let mut file = RouteFile::new(self.config);
        let first = file.read()?;
        let _logs = first.top.process.begin()?;
        let mut config = file.configure(&first)?;
        config.service = Some(service);
        self.start.run(config, async |supervisor| {
            first.top.keydist.attach_to(supervisor, first.peers)?;
            supervisor.follow(move || {
                let reread = file.reread(&first.settings);
                reread.map_err(|error| format!("{error:#}"))
            });
            Ok(())
        })
    }
}

/// The settings at the top of the file. Only those of the policy may also stand in a route.
#[derive(clap::Args)]
struct Top {
    #[command(flatten)]
    credentials: CredentialArgs,
    #[command(flatten)]
    signing: SigningArgs,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    keydist: KeydistArgs,
    #[command(flatten)]
    process: ProcessArgs,
}

/// What belongs in a route, or at the top as a default.
#[derive(clap::Args)]
struct InRoute<R: clap::Args> {
    #[command(flatten)]
    route: R,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

/// A file's contents, once every key has been understood.
struct Contents {
    top: Top,
    /// The same settings as they were written, to find their lines and to see what a reload changes.
    settings: Vec<Setting>,
    routes: Vec<Route>,
    /// The roles in which we present our certificate.
    usages: Vec<Usage>,
    /// The peers that the routes name exactly.
    peers: Vec<String>,
}

struct RouteFile {
    path: PathBuf,
    top: Keys<Top>,
    credentials: Keys<CredentialArgs>,
    server: Keys<InRoute<ServerRoute>>,
    client: Keys<InRoute<ClientRoute>>,
    allow: Keys<AllowArgs>,
    verify: Keys<VerifyArgs>,
    loaded: Option<Loaded>,
}

/// The credentials that were last asked for. A reload reuses them, since new ones could mean enrolling.
struct Loaded {
    settings: Vec<(String, Vec<String>)>,
    usages: Vec<Usage>,
    files: CredentialFiles,
    presented: Arc<CredentialFiles>,
}

impl RouteFile {
    fn new(path: PathBuf) -> Self {
        Self {
            path,
            top: Keys::new(),
            credentials: Keys::new(),
            server: Keys::new().not_requiring::<AllowArgs>(),
            client: Keys::new(),
            allow: Keys::new(),
            verify: Keys::new(),
            loaded: None,
        }
    }

    fn read(&mut self) -> Result<Contents> {
        let bytes = weftls_pki::file::read(&self.path)?;
        let contents = Document::parse(&bytes).and_then(|document| self.understand(document));
        contents.map_err(|mistake| report(&self.path, mistake))
    }

    /// Reads the file for a process that started with `first` at the top.
    fn reread(&mut self, first: &[Setting]) -> Result<Config> {
        let contents = self.read()?;
        let now = &contents.settings;
        let enrols = now.iter().chain(first).any(|setting| setting.key == "ca");
        for setting in now
            .iter()
            .chain(first)
            .filter(|setting| self.needs_restart(&setting.key, enrols))
        {
            let value = |settings| texts(settings, |key| key == setting.key);
            if value(first) != value(now) {
                let cause = format!("{} cannot change without a restart", setting.key);
                return Err(report(&self.path, Mistake::new(setting.line, cause)));
            }
        }
        self.configure(&contents)
    }

    fn needs_restart(&self, key: &str, enrols: bool) -> bool {
        let reloads = matches!(key, "timed-reload" | "shutdown-timeout") || self.server.has(key);
        // The online CA's client keeps the settings that it started with.
        self.top.has(key) && !reloads && (enrols || !self.credentials.has(key))
    }

    fn understand(&mut self, mut document: Document) -> Result<Contents, Mistake> {
        for setting in &mut document.top {
            self.recognise(setting, None)?;
        }
        let folder = self.path.parent().unwrap_or(Path::new("")).to_owned();
        let mut contents = Contents {
            top: self.top.parse(&document.top, &folder, 1)?,
            settings: document.top,
            routes: Vec::new(),
            usages: Vec::new(),
            peers: Vec::new(),
        };
        if let Some(section) = document.routes.get(MAX_ROUTES) {
            let cause = format!("a file may have at most {MAX_ROUTES} routes");
            return Err(Mistake::new(section.line, cause));
        }
        let has = |kind| document.routes.iter().any(|section| section.kind == kind);
        if let Some(setting) =
            (contents.settings.iter()).find(|setting| setting.key == "disable-authentication")
            && has(Kind::Server)
            && has(Kind::Client)
        {
            let cause = "disable-authentication makes a client present no certificate, \
                         but a server admit anyone: set it in each route that needs it";
            return Err(Mistake::new(setting.line, cause));
        }
        // Each route gets its own copy of the defaults.
        let defaults = (contents.settings.iter())
            .filter(|setting| self.server.has(&setting.key) || self.client.has(&setting.key));
        if defaults.map(Setting::weight).sum::<usize>() * document.routes.len() > MAX_DEFAULTS {
            let limit = MAX_DEFAULTS >> 20;
            let cause = format!("the defaults, once for each route, come to over {limit} MiB");
            return Err(Mistake::new(1, cause));
        }
        for section in &mut document.routes {
            let title = format!("[{}.{}]", section.kind.name(), section.name);
            let added = self.add_route(section, &title, &folder, &mut contents);
            added.map_err(|Mistake { line, cause }| {
                Mistake::new(line, format!("{title}: {cause}"))
            })?;
        }
        // A file that is still being written must not take every route away.
        match contents.routes.is_empty() {
            true => Err(Mistake::new(
                1,
                "there is no [server.NAME] or [client.NAME]",
            )),
            false => Ok(contents),
        }
    }

    fn add_route(
        &mut self,
        section: &mut Section,
        title: &str,
        folder: &Path,
        contents: &mut Contents,
    ) -> Result<(), Mistake> {
        for setting in &mut section.settings {
            self.recognise(setting, Some(section.kind))?;
        }
        let (settings, line) = (
            self.with_defaults(section, &contents.settings),
            section.line,
        );
        let has_rules = (settings.iter()).any(|setting| self.is_rule(section.kind, &setting.key));
        let (route, peers, usage) = match section.kind {
            Kind::Server => {
                let args = self.server.parse(&settings, folder, line)?;
                if !has_rules {
                    let keys: Vec<_> = self.allow.names().collect();
                    let cause = format!("one of these is required: {}", keys.join(", "));
                    return Err(Mistake::new(line, cause));
                }
                let route = args.route.route(&args.policy, &args.limits);
                (route, args.route.peers(), Usage::Server)
            }
            Kind::Client => {
                let args = self.client.parse(&settings, folder, line)?;
                let route = args.route.route(&args.policy, &args.limits);
                (route, args.route.peers(), Usage::Client)
            }
        };
        let mut route = route.map_err(|error| blame(&error.to_string(), &settings, line))?;
        // To the flags, an empty list is the same as none. But it accepts no server.
        if has_rules && section.kind == Kind::Client {
            route.policy.rules.get_or_insert_default();
        }
        route.name = Some(section.name.clone());
        route.origin = Some(format!("{}:{line}: {title}", self.path.display()));
        if !route.policy.anonymous && !contents.usages.contains(&usage) {
            contents.usages.push(usage);
        }
        contents.peers.extend(peers);
        contents.routes.push(route);
        Ok(())
    }

    /// A route's own settings, and those from the top that it does not replace.
    ///
    /// Any one rule admits a peer. So a route's own rules replace all of the default ones, which
    /// would otherwise let in peers that the route does not name.
    fn with_defaults(&self, section: &Section, top: &[Setting]) -> Vec<Setting> {
        let is_rule = |key: &str| self.is_rule(section.kind, key);
        let own = &section.settings;
        let has_rules = own.iter().any(|setting| is_rule(&setting.key));
        let is_replaced =
            |key: &str| has_rules && is_rule(key) || own.iter().any(|setting| setting.key == key);
        let defaults = top.iter().filter(|setting| !is_replaced(&setting.key));
        own.iter().chain(defaults).cloned().collect()
    }

    fn is_rule(&self, kind: Kind, key: &str) -> bool {
        match kind {
            Kind::Server => self.allow.has(key),
            Kind::Client => self.verify.has(key) && key.starts_with("verify-"),
        }
    }

    /// Gives a setting its flag's main name, or says why it cannot stand in a route of `kind`.
    fn recognise(&self, setting: &mut Setting, kind: Option<Kind>) -> Result<(), Mistake> {
        let key = self
            .server
            .canonical(self.client.canonical(self.top.canonical(&setting.key)));
        let cause = match (kind, self.server.has(key), self.client.has(key)) {
            (None | Some(Kind::Server), true, _) | (None | Some(Kind::Client), _, true) => None,
            (None, ..) if self.top.has(key) => None,
            (_, true, _) => Some(format!("{key} is for server routes")),
            (_, _, true) => Some(format!("{key} is for client routes")),
            _ if self.top.has(key) => Some(format!(
                "{key} is for the whole process: put it at the top, before the first route"
            )),
            _ => Some(format!("unknown key {key:?}{}", self.suggestion(key, kind))),
        };
        setting.key = key.to_owned();
        cause.map_or(Ok(()), |cause| Err(Mistake::new(setting.line, cause)))
    }

    fn suggestion(&self, key: &str, kind: Option<Kind>) -> String {
        let servers = self.server.names().filter(|_| kind != Some(Kind::Client));
        let clients = self.client.names().filter(|_| kind != Some(Kind::Server));
        let scored = (self.top.names().chain(servers).chain(clients))
            .map(|name| (strsim::jaro_winkler(key, name), name));
        match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((score, name)) if score > MIN_LIKENESS => format!("; did you mean {name}?"),
            _ => "; the keys are the flags of `weftls server` and `weftls client`".into(),
        }
    }

    fn configure(&mut self, contents: &Contents) -> Result<Config> {
        let Contents { top, routes, .. } = contents;
        let levels = routes.iter().map(|route| route.policy.require);
        let credentials = (top.credentials)
            .check_used(levels.clone().min().unwrap_or_default())
            .and_then(|()| self.credentials(contents));
        let mut config = Config::new(credentials.map_err(
            |error| match error.is::<clap::Error>() {
                true => report(&self.path, blame(&error.to_string(), &contents.settings, 1)),
                false => error,
            },
        )?);
        config.signing = top.signing.signing();
        config.policy = top.policy.policy();
        if !contents
            .settings
            .iter()
            .any(|setting| setting.key == "require")
        {
            // A classical certificate will do where every route allows one.
            config.policy.require = levels.max().unwrap_or_default();
        }
        config.routes = routes.clone();
        top.process.apply(&mut config);
        Ok(config)
    }

    /// The same value as before, unless the file asks for other credentials.
    fn credentials(&mut self, contents: &Contents) -> Result<Arc<CredentialFiles>> {
        let settings = texts(&contents.settings, |key| self.credentials.has(key));
        let usages = contents.usages.clone();
        let files = match self.loaded.as_ref().filter(|old| old.settings == settings) {
            Some(old) if old.usages == usages => return Ok(old.presented.clone()),
            Some(old) if old.usages.is_empty() == usages.is_empty() => old.files.clone(),
            _ => contents
                .top
                .credentials
                .files(!usages.is_empty(), &contents.top.signing.signing())?,
        };
        let presented = (usages.iter().copied()).fold(files.clone(), CredentialFiles::presented_as);
        let loaded = self.loaded.insert(Loaded {
            settings,
            usages,
            files,
            presented: Arc::new(presented),
        });
        Ok(loaded.presented.clone())
    }
}

/// The chosen settings without their lines, to compare.
fn texts(settings: &[Setting], chosen: impl Fn(&str) -> bool) -> Vec<(String, Vec<String>)> {
    let plain = |setting: &Setting| {
        let values = setting.values.iter().map(|(text, _)| text.clone());
        (setting.key.clone(), values.collect())
    };
    settings
        .iter()
        .filter(|setting| chosen(&setting.key))
        .map(plain)
        .collect()
}

/// A long cause quotes a long value, and loses its middle.
fn report(path: &Path, Mistake { line, mut cause }: Mistake) -> anyhow::Error {
    let boundaries = || cause.char_indices().map(|(place, _)| place);
    let middle = boundaries()
        .nth(MAX_CAUSE / 2)
        .zip(boundaries().nth_back(MAX_CAUSE / 2));
    if let Some((start, end)) = middle.filter(|(start, end)| start < end) {
        cause.replace_range(start..end, "...");
    }
    anyhow!("{}:{line}: {}", path.display(), weftls_pki::escape(&cause))
}

/// A known key is suggested for an unknown one only if they are more alike than this.
const MIN_LIKENESS: f64 = 0.75;
/// In characters.
const MAX_CAUSE: usize = 500;
const MAX_DEFAULTS: usize = 32 << 20;
