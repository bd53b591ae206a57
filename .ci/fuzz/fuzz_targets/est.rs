//! What the online CA and its clients read from each other, and what the CA reads from its store.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use tempfile::TempDir;
use weftls::rustls::SignatureScheme;
use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Terms};
use weftls_enroll::wire;
use weftls_fuzz::{Script, assert_printable, der};
use weftls_pki::online::{self, Bundle};
use weftls_pki::{Algorithm, Authority, Certificate, PrivateKey, Request};

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&SITE); }, |data: &[u8]| {
    let mut script = Script(data);
    match script.below(6) {
        0 => {
            let valid = *script.choose(&["Basic dXNlcjpzZWNyZXQ=", "Bearer secret"]);
            let edited = script.edit(valid.as_bytes());
            let password = wire::password(&edited);
            assert!(edited != valid.as_bytes() || password.unwrap().as_str() == "secret");
        }
        1 => {
            let valid = script.choose(&SITE.bodies);
            let edited = script.edit(valid.as_bytes());
            let decoded = wire::decode_request(&edited).map_err(assert_printable);
            assert!(edited != valid.as_bytes() || decoded.unwrap() == SITE.request);
        }
        2 => enrol(script),
        3 => {
            let valid = script.choose(&SITE.bundles);
            let edited = der::edit(valid, script);
            let Ok(bundle) = Bundle::from_der(&edited).map_err(assert_printable) else {
                return assert_ne!(edited, *valid);
            };
            // No edit makes a root of its own count.
            let vouched = bundle.vouched_roots(&SITE.roots[..1]);
            assert!(vouched.iter().all(|root| SITE.roots.contains(root)));
            let _ = bundle.chain_of(&SITE.holder).map_err(assert_printable);
            assert!(bundle.check_service(&SITE.holder, &[], None).is_err());
        }
        // Whoever edits a certificate, even its holder, no longer has the one on record.
        4 => {
            let edited = Certificate::from_der(&der::edit(SITE.holder.der(), script));
            if let Some(holder) = edited.ok().filter(|it| *it != SITE.holder) {
                let holder = Applicant::Holder(holder);
                let renewed = SITE.ca.enrol(&holder, &SITE.request, &Terms::default(), |_| true);
                assert_printable(renewed.unwrap_err());
            }
        }
        _ => {
            let (path, valid) = script.choose(&SITE.entries);
            fs::write(path, script.edit(valid)).unwrap();
            for token in SITE.ca.tokens().unwrap() {
                assert_printable(token.subject());
                token.alt_names();
            }
            let errors = SITE.ca.records().unwrap().filter_map(Result::err);
            errors.for_each(assert_printable);
            fs::write(path, valid).unwrap();
        }
    }
});

/// The holder of a key can sign whatever request it writes, and gets only its own names.
fn enrol(script: Script<'_>) {
    let parts = der::elements(der::elements(&SITE.request)[0].1);
    let [body, algorithm] = [0, 1].map(|index| der::encode(SEQUENCE, parts[index].1));
    let edited = der::edit(&body, script);
    let signer = SITE
        .key
        .signing_key()
        .choose_scheme(&[SignatureScheme::ED25519]);
    let signature = [&[0], &signer.unwrap().sign(&edited).unwrap()[..]].concat();
    let parts = [
        &edited[..],
        &algorithm,
        &der::encode(BIT_STRING, &signature),
    ];
    let request = der::encode(SEQUENCE, &parts.concat());

    let holder = Applicant::Holder(SITE.holder.clone());
    let renewed = SITE
        .ca
        .enrol(&holder, &request, &Terms::default(), |_| true);
    let Ok(renewed) = renewed.map_err(assert_printable) else {
        return assert_ne!(edited, body);
    };
    let (new, old) = (renewed.certificate, &SITE.holder);
    assert_eq!(new.public_key(), SITE.key.public_key());
    assert_eq!(new.subject(), old.subject());
    assert_eq!((new.dns_names(), new.uris()), (old.dns_names(), old.uris()));
    assert_eq!(new.ip_addresses(), old.ip_addresses());
    let record = format!("ca/issued/{}.crt", new.serial());
    fs::remove_file(SITE.folder.path().join(record)).unwrap();
}

struct Site {
    folder: TempDir,
    ca: CaDirectory,
    key: PrivateKey,
    holder: Certificate,
    request: Vec<u8>,
    bodies: [String; 2],
    /// The trusted one, and the one that it has vouched for.
    roots: [Certificate; 2],
    bundles: [Vec<u8>; 2],
    /// A token's and a certificate's.
    entries: [(PathBuf, Vec<u8>); 2],
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let root = Request::new("root").algorithm(Algorithm::Ed25519);
    let ca = CaDirectory::create(folder.path().join("ca"), &root).unwrap();
    let key = PrivateKey::generate(Algorithm::Ed25519).unwrap();
    let names = Request::new("leaf")
        .ip([10, 0, 0, 1])
        .uri("spiffe://example.org/leaf");
    let names = names.organizational_unit("unit");
    names.write_csr(&folder, Some(&key)).unwrap();
    let pem = fs::read_to_string(folder.path().join("tls.csr")).unwrap();
    let request = der::from_pem(&pem);

    let hash = online::sha256(b"token");
    ca.add_token(&hash, &names, Duration::from_secs(60), 1, Duration::ZERO)
        .unwrap();
    let joined = ca.enrol(&Applicant::Token(hash), &request, &Terms::default(), |_| {
        true
    });
    let entry = |name: &str| {
        let mut files = fs::read_dir(folder.path().join("ca").join(name)).unwrap();
        let path = files.next().unwrap().unwrap().path();
        (path.clone(), fs::read(path).unwrap())
    };

    let [old, new] = ["old", "new"].map(|it| Authority::generate(it, Algorithm::Ed25519).unwrap());
    let link = old.link_root(new.root()).unwrap();
    let bundles = [
        Bundle::of_certificates([new.root().clone(), link, ca.root().clone()]),
        Bundle::of_lists(ca.published().unwrap().lists),
    ];
    Site {
        holder: joined.unwrap().certificate,
        bodies: [pem, wire::encode(&request)],
        roots: [old.root().clone(), new.root().clone()],
        bundles: bundles.map(|bundle| bundle.to_der()),
        entries: [entry("tokens"), entry("issued")],
        folder,
        ca,
        key,
        request,
    }
});

const BIT_STRING: u8 = 0x03;
const SEQUENCE: u8 = 0x30;
