//! What a CA on disk must refuse, and what it must not lose.

use std::fs;
use std::path::PathBuf;

use weftls_ca::CaDirectory;
use weftls_pki::file::Existing;
use weftls_pki::{Certificate, Error, PrivateKey, Reason};

use super::*;

const CN: u8 = 3;
const OU: u8 = 11;

/// A CA in `ca`, and a leaf of it in `web`.
struct Site {
    scratch: tempfile::TempDir,
    ca: CaDirectory,
    web: Certificate,
}

impl Site {
    fn new(algorithm: Algorithm) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = Request::new("root").algorithm(Algorithm::Ed25519);
        let ca = CaDirectory::create(scratch.path().join("ca"), &root).unwrap();
        let request = Request::new("web").algorithm(algorithm);
        let web = ca
            .issue(&request, scratch.path().join("web"), Existing::Refuse)
            .unwrap();
        Self { scratch, ca, web }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn key(&self, name: &str) -> PrivateKey {
        PrivateKey::from_file(self.path(name)).unwrap()
    }

    /// Signs a request that the leaf's key has made.
    fn sign(&self, subject: &[u8], spki: &[u8]) -> Result<Certificate, Error> {
        let body = sequence(&[&[2, 1, 0], &sequence(&[subject]), spki, &[0xa0, 0]]);
        let csr = self.path("tls.csr");
        fs::write(&csr, signed(&self.key("web/tls.key"), &body)).unwrap();
        self.ca
            .sign(csr, None, None, self.path("out"), Existing::Replace)
    }

    fn sign_again(&self) -> Result<Certificate, Error> {
        self.sign(&attribute(CN, b"web"), self.web.spki())
    }
}

fn attribute(kind: u8, value: &[u8]) -> Vec<u8> {
    element(
        0x31,
        &sequence(&[&[6, 3, 0x55, 4, kind], &element(0x0c, value)]),
    )
}

const ED25519: &[u8] = &[0x30, 5, 6, 3, 0x2b, 0x65, 0x70];
const ECDSA_SHA256: &[u8] = &[0x30, 10, 6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];

fn signed(key: &PrivateKey, body: &[u8]) -> Vec<u8> {
    let id = match key.algorithm() {
        Algorithm::Ed25519 => ED25519,
        _ => ECDSA_SHA256,
    };
    let signer = key
        .signing_key()
        .choose_scheme(key.algorithm().tls_schemes())
        .unwrap();
    sequence(&[body, id, &bits(&signer.sign(body).unwrap())])
}

#[test]
fn a_request_cannot_hide_a_name() {
    let site = Site::new(Algorithm::Ed25519);
    let sign = |parts: &[&[u8]]| site.sign(&parts.concat(), site.web.spki());
    let (web, admin) = (attribute(CN, b"web"), attribute(OU, b"admin"));
    let filler = |count| attribute(10, b"x").repeat(count);
    let longest = sign(&[&web, &filler(14), &admin]).unwrap();
    assert!(longest.subject().ends_with("OU=admin"));

    refused(sign(&[&web, &filler(15), &admin]), &["17 attributes"]);
    refused(sign(&[&web, &[0x31, 0], &admin]), &["malformed"]);
    refused(sign(&[&web, &[5, 0], &admin]), &["malformed"]);
    refused(sign(&[&web, &attribute(CN, b"db")]), &["more than one"]);
    refused(sign(&[&web, &attribute(CN, b"\xff")]), &["not text"]);
    for value in [&b"a\0b"[..], b" ", &[b'a'; 254]] {
        refused(sign(&[&attribute(CN, value)]), &["1 to 253 bytes"]);
        refused(sign(&[&web, &attribute(OU, value)]), &["1 to 253 bytes"]);
    }
}

#[test]
fn signing_over_a_file_never_loses_a_key_in_it() {
    let site = Site::new(Algorithm::Ed25519);
    site.sign_again().unwrap();
    let (path, chain) = (site.path("out/tls.crt"), site.read("out/tls.crt"));
    fs::write(&path, site.read("web/tls.key") + &chain).unwrap();
    let new = site.sign_again().unwrap();
    assert_eq!(Identity::from_files(&path, &path).unwrap().leaf(), &new);

    for old in [
        site.read("ca/ca.key") + &chain,
        site.read("web/tls.key") + &chain[..99],
    ] {
        fs::write(&path, &old).unwrap();
        refused(site.sign_again(), &["tls.crt"]);
        assert_eq!(site.read("out/tls.crt"), old);
    }
    fs::write(&path, &chain[..99]).unwrap();
    site.sign_again().unwrap();
}

#[cfg(unix)]
#[test]
fn a_key_and_a_certificate_are_not_written_to_one_file() {
    let site = Site::new(Algorithm::Ed25519);
    let key = site.read("web/tls.key");
    fs::remove_file(site.path("web/tls.crt")).unwrap();
    std::os::unix::fs::symlink("../web/tls.key", site.path("web/tls.crt")).unwrap();
    let issued = site
        .ca
        .issue(&Request::new("web"), site.path("web"), Existing::Replace);
    refused(issued, &["tls.key", "two of the new files"]);
    assert_eq!(site.read("web/tls.key"), key);
    assert_eq!(site.ca.records().unwrap().count(), 1);
}

#[test]
fn a_renewal_that_was_cut_short_does_not_shorten_the_next() {
    let site = Site::new(Algorithm::Ed25519);
    let renew = |name, hours: Option<u64>| {
        let ca = CaDirectory::open(site.path("ca")).unwrap();
        let lifetime = hours.map(|hours| Duration::from_secs(hours * 3600));
        let renewed = ca.renew(site.path(name), lifetime).unwrap();
        (renewed.not_after().as_secs() - renewed.not_before().as_secs()) / 3600
    };
    renew("ca/ca.crt", Some(2));
    assert!(renew("web/tls.crt", None) <= 2);
    renew("ca/ca.crt", Some(1000));
    assert_eq!(renew("web/tls.crt", None), 24);
}

#[test]
fn a_revoked_key_is_not_certified_in_another_encoding() {
    let site = Site::new(Algorithm::EcdsaP256);
    site.ca
        .revoke(std::slice::from_ref(&site.web), Reason::KeyCompromise)
        .unwrap();
    refused(site.sign_again(), &["make a new key"]);

    let spki = site.web.spki();
    let (id, point) = (&spki[2..23], &spki[26..]);
    let compressed = [&[2 + point[64] % 2], &point[1..33]].concat();
    let spki = sequence(&[id, &bits(&compressed)]);
    refused(site.sign(&attribute(CN, b"web"), &spki), &["compressed"]);

    let site = Site::new(Algorithm::Ed25519);
    let spki = sequence(&[ED25519, &bits(site.web.spki())]);
    refused(site.sign(&attribute(CN, b"web"), &spki), &["wrapped twice"]);
}

#[test]
fn the_published_list_alone_bars_a_key() {
    let site = Site::new(Algorithm::Ed25519);
    let revoke = |reason| {
        site.ca
            .revoke(std::slice::from_ref(&site.web), reason)
            .unwrap();
        fs::remove_file(site.path("ca/revocations")).unwrap();
    };
    revoke(Reason::Superseded);
    site.sign_again().unwrap();
    revoke(Reason::KeyCompromise);
    refused(site.sign_again(), &["make a new key"]);
}

#[test]
fn the_list_of_another_issuer_is_neither_adopted_nor_dropped() {
    let site = Site::new(Algorithm::Ed25519);
    let both = site.read("ca/ca.crl") + &root("root").crl(&[]).unwrap();
    fs::write(site.path("ca/ca.crl"), &both).unwrap();
    let cause = ["ca.crl, line", "not signed by this CA"];
    refused(site.ca.refresh_crl(None), &cause);
    refused(
        site.ca
            .revoke(std::slice::from_ref(&site.web), Reason::Unspecified),
        &cause,
    );
    assert_eq!(site.read("ca/ca.crl"), both);
}

#[test]
fn a_lula_key_with_a_damaged_seed_does_not_load_from_its_cache() {
    let scratch = tempfile::tempdir().unwrap();
    let request = Request::new("root").algorithm(Algorithm::Lula);
    let (key, cache) = (
        scratch.path().join("tls.key"),
        scratch.path().join("tls.key.cache"),
    );
    request.write_csr(&scratch, None).unwrap();
    fs::write(&cache, "").unwrap();
    PrivateKey::from_file(&key).unwrap();
    assert!(fs::metadata(&cache).unwrap().len() > 65_536);

    let mut der = to_der(&fs::read_to_string(&key).unwrap());
    let seed = der.len() - 64;
    der[seed] ^= 1;
    fs::write(&key, der).unwrap();
    refused(PrivateKey::from_file(&key), &["tls.key", "damaged"]);
}

#[test]
fn a_list_with_no_key_identifier_spares_another_root_of_the_same_name() {
    let (site, second) = (Site::new(Algorithm::Ed25519), root("root"));
    let time = element(0x17, b"200101000000Z");
    let serial = element(2, &hex::decode(site.web.serial()).unwrap());
    let entries = sequence(&[&sequence(&[&serial, &time])]);
    let body = sequence(&[
        ED25519,
        &sequence(&[&attribute(CN, b"root")]),
        &time,
        &entries,
    ]);
    let list = signed(&site.key("ca/ca.key"), &body);

    let roots = site.read("ca/ca.crt") + &second.root().to_pem();
    let trust = Trust::from_bytes("ca.crt", roots.as_bytes()).unwrap();
    let trust = trust.with_crl_bytes("ca.crl", &list).unwrap();
    verify(&trust, &leaf(&second, "leaf")).unwrap();
    let web = Identity::from_files(site.path("web/tls.crt"), site.path("web/tls.key")).unwrap();
    refused(verify(&trust, &web), &["revoked"]);
}
