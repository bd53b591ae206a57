//! What joining reads: a token file, a Kubernetes token, and a cluster's keys.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64ct::{Base64UrlUnpadded, Encoding};
use tempfile::TempDir;
use weftls::pki::{Algorithm, Authority};
use weftls_ca::kubernetes::{Cluster, Settings, Source};
use weftls_enroll::client::Secret;
use weftls_enroll::wire::Token;
use weftls_fuzz::{Script, assert_printable};

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&SITE); }, |data: &[u8]| {
    let mut script = Script(data);
    let genuine = sign(HEADER.as_bytes(), CLAIMS.as_bytes());
    match script.below(5) {
        0 => {
            let valid = *script.choose(&[SITE.token.expose(), &genuine]);
            let edited = script.edit(valid.as_bytes());
            match Secret::parse(&edited).map_err(assert_printable) {
                Ok(secret) => assert!(secret.expose().bytes().all(|it| it.is_ascii_graphic())),
                Err(()) => assert_ne!(edited, valid.as_bytes()),
            }
        }
        // A stranger, who cannot sign.
        1 => {
            let edited = String::from_utf8_lossy(&script.edit(genuine.as_bytes())).into_owned();
            let accepted = SITE.cluster.check(&edited).map_err(assert_printable).is_ok();
            assert_eq!(accepted, edited == genuine);
        }
        // The cluster, which signs whatever its users name their accounts.
        2 => judge(&sign(&script.edit(HEADER.as_bytes()), CLAIMS.as_bytes())),
        3 => judge(&sign(HEADER.as_bytes(), &script.edit(CLAIMS.as_bytes()))),
        _ => {
            let path = SITE.folder.path().join("edited.json");
            fs::write(&path, script.edit(SITE.keys.as_bytes())).unwrap();
            if let Some(cluster) = cluster(path) {
                let _ = cluster.check(&genuine).map_err(assert_printable);
            }
        }
    }
});

/// Whatever is accepted gets one plain SPIFFE ID and no host name.
fn judge(token: &str) {
    let Ok(workload) = SITE.cluster.check(token).map_err(assert_printable) else {
        return;
    };
    let Ok(identity) = SITE.ca.issue(&workload.names.algorithm(Algorithm::Ed25519)) else {
        return;
    };
    let (leaf, is_name) = (identity.leaf(), |part: &str| {
        !matches!(part, "" | "." | "..")
    });
    assert!(leaf.dns_names().is_empty() && leaf.uris().len() == 1);
    let parts = Vec::from_iter(leaf.uris()[0].split('/'));
    assert!(matches!(
        parts[..],
        ["spiffe:", "", "td", "ns", space, "sa", name] if is_name(space) && is_name(name)
    ));
}

fn sign(header: &[u8], claims: &[u8]) -> String {
    let signed = [header, claims]
        .map(Base64UrlUnpadded::encode_string)
        .join(".");
    let signature = SITE.key.sign(signed.as_bytes());
    format!(
        "{signed}.{}",
        Base64UrlUnpadded::encode_string(signature.as_ref())
    )
}

fn cluster(keys: PathBuf) -> Option<Cluster> {
    let made = Cluster::new(Settings {
        issuer: Some("issuer".into()),
        ..Settings::new(Source::file(keys), "td")
    });
    made.map_err(assert_printable).ok()
}

struct Site {
    folder: TempDir,
    key: Ed25519KeyPair,
    keys: String,
    cluster: Cluster,
    token: Token,
    ca: Authority,
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    let (folder, key) = (
        tempfile::tempdir().unwrap(),
        Ed25519KeyPair::generate().unwrap(),
    );
    let x = Base64UrlUnpadded::encode_string(key.public_key().as_ref());
    let keys = format!(r#"{{"keys":[{{"kty":"OKP","crv":"Ed25519","kid":"k","x":"{x}"}}]}}"#);
    let path = folder.path().join("keys.json");
    fs::write(&path, &keys).unwrap();
    Site {
        cluster: cluster(path).unwrap(),
        token: Token::generate("ab".repeat(32).parse().unwrap()).unwrap(),
        ca: Authority::generate("root", Algorithm::Ed25519).unwrap(),
        folder,
        key,
        keys,
    }
});

const HEADER: &str = r#"{"alg":"EdDSA","kid":"k"}"#;
const CLAIMS: &str = r#"{"iss":"issuer","aud":["weftls"],"sub":"system:serviceaccount:a:b","nbf":1,"exp":9999999999}"#;
