//! Hosts that get their certificates from `weftls ca serve`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use weftls::pki::{Certificate, Identity, Trust, Usage};
use weftls::rustls::pki_types::UnixTime;

use crate::support::*;

mod faults;
mod joining;
mod kubernetes;
mod operating;
mod proxies;
mod recovery;
mod rotation;
mod standard_tools;
mod waiting;

/// A root, an intermediate in the folder `ca`, and its service behind an address that stays put.
struct Fleet {
    service: Proxy,
    front: Backend,
    route: Arc<Mutex<Route>>,
    site: Site,
}

/// Where the front leads.
struct Route {
    target: String,
    /// While this holds, replies are lost.
    cut: Box<dyn Fn() -> bool + Send>,
    /// The hosts' ends of all connections so far.
    opened: Vec<TcpStream>,
}

impl Route {
    fn to(target: &str) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            target: target.to_owned(),
            cut: Box::new(|| false),
            opened: Vec::new(),
        }))
    }
}

impl Fleet {
    fn new(flags: &str) -> Self {
        Self::at(Site::new(), flags)
    }

    fn at(site: Site, flags: &str) -> Self {
        site.run("ca init --dir root --name root-1").success();
        let intermediate = "ca intermediate --dir root --name issuer-1 --out ca";
        site.run(intermediate).success();
        let service = serve(&site, "ca", flags);
        // Until then a file comes and goes there, which would fail a copy.
        service.await_metric("ca_store_up", 1.0);
        let route = Route::to(&service.address);
        let shared = route.clone();
        Self {
            front: Backend::new(move |near| relay(&near, &shared)),
            service,
            route,
            site,
        }
    }

    fn lead_to(&self, address: &str) {
        self.route.lock().unwrap().target = address.to_owned();
        self.hang_up();
    }

    /// Has every connection to the CA end unanswered, or undoes that.
    fn set_down(&self, down: bool) {
        self.route.lock().unwrap().cut = Box::new(move || down);
        if down {
            self.hang_up();
        }
    }

    fn hang_up(&self) {
        for stream in self.route.lock().unwrap().opened.drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    #[track_caller]
    fn ca(&self, line: &str) -> String {
        self.site.run(&format!("ca {line} --dir ca")).success()
    }

    #[track_caller]
    fn shell(&self, script: &str) {
        Process::spawn(self.site.shell(script)).finish().success();
    }

    /// Writes `NAME.token`, for a certificate that is also good for 127.0.0.1.
    fn token(&self, name: &str, flags: &str) {
        let line = format!("ca token --dir ca --name {name} --ip 127.0.0.1 {flags}");
        let token = self.site.run(&line).success();
        self.site.write(&format!("{name}.token"), token);
    }

    /// The flags of the host `name`, whose directory is `hosts/NAME`.
    fn host(&self, name: &str) -> String {
        let ca = self.front.address();
        format!("--ca {ca} --identity hosts/{name} --token-file {name}.token")
    }

    fn enroll(&self, name: &str, flags: &str) -> Finished {
        (self.site).run(&format!(
            "enroll {} --log-level warn {flags}",
            self.host(name)
        ))
    }

    fn join(&self, name: &str) {
        self.token(name, "");
        self.enroll(name, "").success();
    }

    /// A server proxy for an echo service, which joins unless it has.
    fn server(&self, name: &str, flags: &str) -> Proxy {
        let target = Backend::echo().address().to_owned();
        self.proxy(
            name,
            &format!("server --allow-all --target {target} {flags}"),
        )
    }

    /// Such a server, and a client proxy for it.
    fn pair(&self, flags: &str) -> (Proxy, Proxy) {
        let server = self.server("orders", flags);
        let line = format!("client --target {} {flags}", server.address);
        (server, self.proxy("billing", &line))
    }

    fn proxy(&self, name: &str, line: &str) -> Proxy {
        if !self.site.path(&format!("{name}.token")).exists() {
            self.token(name, "");
        }
        self.site.start(&format!("{line} {}", self.host(name)))
    }

    fn admits(&self, server: &Proxy, name: &str) -> bool {
        let folder = format!("hosts/{name}");
        self.site.probe(&server.address, &folder, "").is_ok()
    }

    /// The host's certificate, which must match its key and verify under its roots.
    #[track_caller]
    fn certificate(&self, name: &str) -> Certificate {
        let path = |file| self.site.path(&format!("hosts/{name}/{file}"));
        let identity = poll(|| {
            let generation = std::fs::read_link(path("current")).ok();
            let read = Identity::from_files(path("tls.crt"), path("tls.key"));
            (generation == std::fs::read_link(path("current")).ok()).then_some(read)
        });
        let identity = identity.unwrap().unwrap();
        let (chain, time) = (identity.chain(), UnixTime::now().min(identity.not_after()));
        let trust = Trust::from_file(path("ca.crt")).unwrap();
        let verified = trust.verify(&chain[0], &chain[1..], Usage::Client, time, |_| true);
        verified.unwrap();
        identity.leaf().clone()
    }

    fn roots(&self, name: &str) -> Vec<String> {
        let trust = Trust::from_file(self.site.path(&format!("hosts/{name}/ca.crt")));
        let mut names: Vec<_> = trust
            .unwrap()
            .roots()
            .iter()
            .map(Certificate::subject)
            .collect();
        names.sort();
        names
    }
}

const MANUAL: &str = include_str!("../../../../docs/guides/fleet.md");

fn serve(site: &Site, directory: &str, flags: &str) -> Proxy {
    site.start(&format!(
        "ca serve --dir {directory} --ip 127.0.0.1 {flags}"
    ))
}

fn relay(mut near: &TcpStream, route: &Mutex<Route>) -> io::Result<()> {
    let target = route.lock().unwrap().target.clone();
    let far = TcpStream::connect(target)?;
    far.set_nodelay(true)?;
    route.lock().unwrap().opened.push(near.try_clone()?);
    thread::scope(|scope| {
        let (mut from, mut to) = (near, &far);
        scope.spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
        let mut reply = [0; 16384];
        while let Ok(count @ 1..) = (&far).read(&mut reply) {
            if (route.lock().unwrap().cut)() || near.write_all(&reply[..count]).is_err() {
                break;
            }
        }
        near.shutdown(Shutdown::Both)
    })
}

fn works(client: &Proxy) -> bool {
    echo(&client.address, b"hi").is_ok_and(|answer| answer == b"hi")
}
