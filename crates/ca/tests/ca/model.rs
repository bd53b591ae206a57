//! A seeded model of a fleet: the CA's rules, the hosts' rule for keeping lists and the verifier,
//! driven through restores, wrong clocks, outages, revocations, renewals and rotations.
//!
//! These have to hold throughout:
//!
//! - A host that has seen someone revoked never admits any of their certificates again.
//! - Once the hosts have called, the CA knows all that they know, and they hold just its lists.
//! - Good hosts always renew, and admit one another while they require lists.
//! - A key that expired while the CA served, or was superseded, ends up with nothing that works.

use std::collections::BTreeSet;

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Bar, Published, Refusal, Selection, Terms};
use weftls_enroll::client::lists::{lost_lists, merge_lists};
use weftls_pki::online::{self, RevocationList};
use weftls_pki::{Certificate, Reason};

use super::site::*;
use super::*;

#[test]
fn a_fleet_keeps_its_promises() {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap());
    let seeds = match number("WEFTLS_MODEL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("WEFTLS_MODEL_SEEDS").unwrap_or(SEEDS),
    };
    for seed in seeds {
        let mut fleet = Fleet::new(seed);
        (0..STEPS).for_each(|_| fleet.step());
    }
}

struct Host {
    name: String,
    certificate: Certificate,
    lists: Vec<RevocationList>,
    trust: Trust,
}

/// The holder of certificates that should not work.
struct Outcast {
    name: String,
    fate: Fate,
    /// The first, and whatever it has gained since.
    certificates: Vec<Certificate>,
    /// The hosts that have seen it revoked.
    refused_by: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Revoked,
    Superseded,
    /// Its host is gone, and its certificate has yet to expire.
    Discarded,
    /// It has then expired while the CA served.
    Dead,
}

struct Fleet {
    random: fastrand::Rng,
    site: Site,
    ca: CaDirectory,
    published: Published,
    successors: Vec<&'static str>,
    /// Those since the last rotation.
    backups: Vec<State>,
    hosts: Vec<Host>,
    outcasts: Vec<Outcast>,
    joined: usize,
    /// When the last outage or restore ended.
    resumed: u64,
    /// The same, or when the clock was last corrected.
    disturbed: u64,
    log: Vec<String>,
}

impl Fleet {
    fn new(seed: u64) -> Self {
        let site = Site::new();
        let (ca, successors) = (site.ca(), vec!["third", "second"]);
        for name in &successors {
            ca.intermediate(&quick(name), site.path(name)).unwrap();
        }
        // So that those are valid also by a clock that is behind.
        site.step_clock(4 * DAY);
        site.serve(0);
        ca.refresh_crl(None).unwrap();
        let mut fleet = Self {
            random: fastrand::Rng::with_seed(seed),
            published: ca.published().unwrap(),
            backups: vec![site.backup()],
            hosts: Vec::new(),
            outcasts: Vec::new(),
            joined: 0,
            resumed: 0,
            disturbed: 0,
            log: vec![format!("WEFTLS_MODEL_SEED={seed}")],
            successors,
            site,
            ca,
        };
        (0..HOSTS).for_each(|_| fleet.join());
        fleet
    }

    fn step(&mut self) {
        match self.random.u8(..16) {
            0..3 => {
                self.log.push("back up".into());
                self.backups.push(self.site.backup());
            }
            3..6 => self.restore(),
            6..8 => self.revoke(),
            8 => self.supersede(),
            9..11 => drop(self.cast_out(Fate::Discarded)),
            11 => {
                self.outage(5 * 24);
                self.resume();
                self.settle();
            }
            12..14 => self.wrong_clock(),
            14 => self.rotate(),
            _ => (0..6).for_each(|_| self.serve()),
        }
        (self.hosts.len()..HOSTS).for_each(|_| self.join());
        self.serve();
    }

    /// Some hours pass, and most hosts call.
    fn serve(&mut self) {
        let hours = self.random.u32(1..=6);
        self.log.push(format!("serve for {hours} h"));
        self.site.serve(hours);
        self.upkeep();
        let (now, disturbed) = (self.now(), self.disturbed);
        self.outcasts.retain_mut(|outcast| match outcast.fate {
            Fate::Superseded => now < outcast.expiry(),
            Fate::Discarded if outcast.expiry() + MARGIN < now => {
                outcast.fate = Fate::Dead;
                disturbed + MARGIN < outcast.expiry()
            }
            _ => true,
        });
        for host in 0..self.hosts.len() {
            if self.is_due(host) || self.random.u8(..3) > 0 {
                self.call(host);
                self.renew_if_due(host).unwrap();
            }
        }
        self.outcasts_gain_nothing();
    }

    fn outage(&mut self, most_hours: i64) {
        let hours = self.random.i64(1..=most_hours);
        self.log.push(format!("stop for {hours} h"));
        self.site.outage(hours * HOUR);
        (self.resumed, self.disturbed) = (self.now(), self.now());
    }

    fn resume(&mut self) {
        self.site.serve(0);
        self.upkeep();
    }

    fn restore(&mut self) {
        self.outage(3 * 24);
        let backup = self.random.usize(..self.backups.len());
        self.log.push(format!("restore backup {backup}"));
        self.site.restore(&self.backups[backup]);
        self.resume();

        let is_announced = self.random.bool();
        if is_announced {
            self.recover();
            if self.random.bool() {
                let name = self.cast_out(Fate::Revoked).name;
                self.revoke_selected(Selection::Named(Bar::Name(name)));
            }
        }
        self.drop_what_nobody_knows();
        if !is_announced {
            for host in self.hosts_in_any_order() {
                self.outcasts_try();
                self.call(host);
            }
            self.recover();
        }
        self.settle();
    }

    /// The manual says that a restore loses these.
    fn drop_what_nobody_knows(&mut self) {
        let served = self.trust(&self.published.lists);
        let mut outcasts = std::mem::take(&mut self.outcasts);
        outcasts.retain(|outcast| match outcast.fate {
            Fate::Revoked | Fate::Superseded => (self.hosts.iter().map(|host| &host.trust))
                .chain([&served])
                .any(|trust| self.judge(trust, &outcast.certificates[0]).is_err()),
            Fate::Discarded => true,
            // Only a later certificate shows that the CA served.
            Fate::Dead => (self.hosts.iter())
                .any(|host| outcast.expiry() < host.certificate.not_before().as_secs()),
        });
        self.outcasts = outcasts;
    }

    fn recover(&mut self) {
        self.log.push("recover".into());
        let week = Duration::from_secs(7 * DAY as u64);
        self.ca.recover(week).unwrap();
    }

    /// All hosts call, and then once more for what the others have brought.
    fn settle(&mut self) {
        for host in self.hosts_in_any_order() {
            self.outcasts_try();
            self.call(host);
            self.renew_if_due(host).unwrap();
        }
        let served = self.published.lists.clone();
        for host in 0..self.hosts.len() {
            self.call(host);
            assert!(self.hosts[host].lists == served, "the lists differ");
        }
        for outcast in &mut self.outcasts {
            let is_refused = |host: &Host| outcast.refused_by.contains(&host.name);
            let is_listed = matches!(outcast.fate, Fate::Revoked | Fate::Superseded);
            assert!(!is_listed || self.hosts.iter().all(is_refused));
        }
        for outcast in self
            .outcasts
            .iter()
            .filter(|outcast| matches!(outcast.fate, Fate::Dead | Fate::Superseded))
        {
            for gained in &outcast.certificates[1..] {
                refused(self.judge(&self.hosts[0].trust, gained), &["revoked"]);
            }
        }
        self.outcasts_gain_nothing();
        for outcast in &mut self.outcasts {
            // From here on, what a dead key has gained is like any other superseded certificate.
            if outcast.fate == Fate::Dead && outcast.certificates.len() > 1 {
                outcast.certificates.remove(0);
                outcast.fate = Fate::Superseded;
                outcast.refused_by = self.hosts.iter().map(|host| host.name.clone()).collect();
            }
        }
    }

    /// Hosts refuse the service meanwhile, but thieves do not.
    fn wrong_clock(&mut self) {
        let step = [-3 * DAY, 3 * DAY, 400 * DAY][self.random.usize(..3)];
        self.log.push(format!("set the clock {} d out", step / DAY));
        // A step back into a key's life cannot be told from the correction of an outage in it.
        let (resumed, then) = (self.resumed, self.now().saturating_add_signed(step));
        self.outcasts.retain(|outcast| {
            let life = outcast.expiry() - DAY as u64 - MARGIN..outcast.expiry() + MARGIN;
            outcast.fate != Fate::Dead || resumed < life.start || !life.contains(&then)
        });
        self.site.step_clock(step);
        self.site.serve(self.random.u32(..2));
        self.upkeep();
        if self.random.bool() {
            self.revoke();
        }
        self.outcasts_gain_nothing();
        self.site.step_clock(-step);
        self.resume();
        self.disturbed = self.now();
    }

    fn revoke(&mut self) {
        let Host {
            name, certificate, ..
        } = self.cast_out(Fate::Revoked);
        let selection = match self.random.bool() {
            true => Selection::Named(Bar::Name(name)),
            false => Selection::Serial(certificate.serial()),
        };
        self.revoke_selected(selection);
    }

    fn revoke_selected(&mut self, selection: Selection) {
        self.log.push(format!("revoke {selection:?}"));
        (self.ca.revoke_selected(&selection, Reason::KeyCompromise)).unwrap();
        self.follow();
    }

    fn supersede(&mut self) {
        let host = self.random.usize(..self.hosts.len());
        let old = self.hosts[host].certificate.clone();
        self.renew(host).unwrap();
        let name = format!("a certificate of {}", self.hosts[host].name);
        self.log.push(format!("supersede {name}"));
        revoke(&self.ca, &old, Reason::Superseded);
        self.follow();
        self.outcasts
            .push(Outcast::new(name, Fate::Superseded, old));
    }

    fn rotate(&mut self) {
        let Some(next) = self.successors.pop() else {
            return;
        };
        self.log.push(format!("rotate to the {next} key"));
        (self.ca.rotate(&self.site.path(next), Duration::MAX)).unwrap();
        self.ca = self.site.ca();
        self.follow();
        self.backups = vec![self.site.backup()];
        for host in self.hosts_in_any_order() {
            self.call(host);
            self.renew(host).unwrap();
        }
    }

    fn cast_out(&mut self, fate: Fate) -> Host {
        let host = (self.hosts).swap_remove(self.random.usize(..self.hosts.len()));
        self.log.push(format!("{} is {fate:?}", host.name));
        let certificate = host.certificate.clone();
        (self.outcasts).push(Outcast::new(host.name.clone(), fate, certificate));
        if self.outcasts.len() > MAX_OUTCASTS {
            self.outcasts.remove(self.random.usize(..MAX_OUTCASTS));
        }
        host
    }

    fn join(&mut self) {
        self.joined += 1;
        let name = format!("host-{}", self.joined);
        self.log.push(format!("{name} joins"));
        self.hosts.push(Host {
            certificate: self.site.join_as(&name).unwrap(),
            lists: Vec::new(),
            trust: self.trust(&[]),
            name,
        });
        self.call(self.hosts.len() - 1);
    }

    /// A host shows its certificate, fetches the lists, and hands back any that the CA has lost.
    fn call(&mut self, host: usize) {
        self.log.push(format!("  {} calls", self.hosts[host].name));
        let certificate = self.hosts[host].certificate.clone();
        self.ca.witness(&certificate, &Terms::default()).unwrap();
        self.fetch(host);
        let (held, Published { current, lists, .. }) = (&self.hosts[host].lists, &self.published);
        for (list, issuer) in lost_lists(held, lists, current.certificates()) {
            let merged = self.ca.merge_list(&certificate, list);
            assert_eq!(
                merged.is_ok(),
                issuer == self.ca.certificate(),
                "{merged:?}"
            );
        }
        self.fetch(host);
    }

    fn fetch(&mut self, host: usize) {
        self.follow();
        let (held, Published { current, lists, .. }) = (&self.hosts[host].lists, &self.published);
        let life = Terms::default().lifetime;
        let (mut kept, _) = merge_lists(held, lists, current.certificates(), life);
        kept.sort_by_key(|list| lists.iter().position(|served| served == list));
        if kept != *held {
            self.hosts[host].trust = self.trust(&kept);
            self.hosts[host].lists = kept;
            self.check_memory(host);
        }
    }

    fn check_memory(&mut self, host: usize) {
        let Host {
            name,
            trust,
            certificate,
            ..
        } = &self.hosts[host];
        self.judge(trust, certificate).unwrap();
        let mut outcasts = std::mem::take(&mut self.outcasts);
        for outcast in &mut outcasts {
            if !matches!(outcast.fate, Fate::Revoked | Fate::Superseded) {
                continue;
            }
            if outcast.refused_by.contains(name) {
                // Nothing links a superseded certificate to its renewals, until the CA lists those.
                let known = match outcast.fate {
                    Fate::Superseded => &outcast.certificates[..1],
                    _ => &outcast.certificates,
                };
                for certificate in known {
                    let verdict = self.judge(trust, certificate);
                    assert!(verdict.is_err(), "{name} readmits {}", outcast.name);
                }
            } else if self.judge(trust, &outcast.certificates[0]).is_err() {
                outcast.refused_by.insert(name.clone());
            }
        }
        self.outcasts = outcasts;
    }

    fn is_due(&self, host: usize) -> bool {
        self.hosts[host].certificate.not_after().as_secs() < self.now() + 8 * HOUR as u64 + MARGIN
    }

    fn renew_if_due(&mut self, host: usize) -> Result<(), Refusal> {
        match self.is_due(host) {
            true => self.renew(host),
            false => Ok(()),
        }
    }

    fn renew(&mut self, host: usize) -> Result<(), Refusal> {
        self.log.push(format!("  {} renews", self.hosts[host].name));
        let new = self.ask(&self.hosts[host].certificate)?;
        for peer in &self.hosts {
            self.judge(&peer.trust, &new).unwrap();
        }
        self.hosts[host].certificate = new;
        Ok(())
    }

    /// Returns the names of those that have renewed.
    fn outcasts_try(&mut self) -> Vec<String> {
        let mut winners = Vec::new();
        for place in 0..self.outcasts.len() {
            let Outcast {
                name,
                fate,
                certificates,
                ..
            } = &self.outcasts[place];
            if *fate != Fate::Discarded
                && let Ok(gained) = self.ask(&certificates[certificates.len() - 1])
            {
                self.log.push(format!("  {name}, {fate:?}, renews"));
                winners.push(name.clone());
                self.outcasts[place].certificates.push(gained);
            }
        }
        if !winners.is_empty() {
            (0..self.hosts.len()).for_each(|host| self.check_memory(host));
        }
        self.follow();
        winners
    }

    fn outcasts_gain_nothing(&mut self) {
        assert_eq!(self.outcasts_try(), [""; 0]);
    }

    fn ask(&self, old: &Certificate) -> Result<Certificate, Refusal> {
        let request = online::nameless_request(&key()).unwrap();
        let applicant = Applicant::Holder(old.clone());
        let enrolled = (self.ca).enrol(&applicant, &request, &Terms::default(), |_| true)?;
        Ok(enrolled.certificate)
    }

    /// What the service does by itself.
    fn upkeep(&mut self) {
        self.ca.prune_enrolled().unwrap();
        self.follow();
        if self.published.needs_signing(self.site.now()) {
            self.ca.refresh_crl(None).unwrap();
            self.follow();
        }
    }

    fn follow(&mut self) {
        if !self.ca.is_current(&self.published).unwrap() {
            self.published = self.ca.published().unwrap();
        }
    }

    fn trust(&self, lists: &[RevocationList]) -> Trust {
        let lists: String = lists.iter().map(RevocationList::to_pem).collect();
        let pem = self.ca.root().to_pem() + &lists;
        let trust = Trust::from_bytes("held", pem.as_bytes()).unwrap();
        trust.require_crl(!lists.is_empty())
    }

    /// Expiry aside, since an open connection outlasts that.
    fn judge(&self, trust: &Trust, leaf: &Certificate) -> Result<VerifiedChain, ChainError> {
        let above = (self.published.current.certificates().iter())
            .filter(|ca| ca.subject() == leaf.issuer() && !ca.is_self_signed());
        let above: Vec<_> = above.map(|ca| ca.der().clone()).collect();
        trust.verify(leaf.der(), &above, Usage::Client, leaf.not_after(), |_| {
            true
        })
    }

    fn hosts_in_any_order(&mut self) -> Vec<usize> {
        let mut hosts: Vec<_> = (0..self.hosts.len()).collect();
        self.random.shuffle(&mut hosts);
        hosts
    }

    fn now(&self) -> u64 {
        self.site.now().as_secs()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

impl Outcast {
    fn new(name: String, fate: Fate, certificate: Certificate) -> Self {
        Self {
            name,
            fate,
            certificates: vec![certificate],
            refused_by: BTreeSet::new(),
        }
    }

    fn expiry(&self) -> u64 {
        self.certificates[0].not_after().as_secs()
    }
}

const SEEDS: u64 = 6;
const STEPS: usize = 30;
const HOSTS: usize = 3;
const MAX_OUTCASTS: usize = 5;
/// The model moves by whole hours, and the system's clock adds some seconds.
const MARGIN: u64 = 30 * 60;
