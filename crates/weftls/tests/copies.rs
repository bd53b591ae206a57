//! What an endpoint gives up in the child of a `fork` and in a restored process.
//!
//! Each test runs whole in a child, so that no other test's thread holds a lock when it forks.

#[allow(dead_code)]
#[path = "../../os/tests/support/process.rs"]
mod process;
#[allow(dead_code)]
#[path = "library/support.rs"]
mod support;

use std::sync::{Arc, Mutex};

use process::{passes_in_child, pose_as_restored};
use support::*;
use weftls::rustls::SignatureScheme;
use weftls::rustls::client::ResolvesClientCert;
use weftls::rustls::sign::CertifiedKey;
use weftls::{Auth, Group, Looma};

#[test]
fn a_copy_of_a_client_offers_none_of_the_originals_tickets() {
    assert!(passes_in_child(|| {
        let (client, server) =
            Pki::new().pair(|builder| builder.looma(Looma::Off).resumption(true));
        let resumes = || connect(&client, &server).auths().0 == Auth::Resumed;
        let starts_afresh = || assert_eq!([resumes(), resumes()], [false, true]);
        starts_afresh();
        assert!(passes_in_child(starts_afresh));
        assert!(resumes());
        pose_as_restored();
        starts_afresh();
    }));
}

/// The original may have gone on making promises under its id, which the copy cannot keep.
#[test]
fn a_restored_server_names_a_new_instance_in_its_first_flight() {
    for group in [Group::X25519MLKEM768, Group::MLKEM1024] {
        assert!(passes_in_child(|| {
            let (mut client, server) = Pki::new().pair(|builder| builder.groups([group]));
            let requests = Arc::new(Requests::default());
            Arc::make_mut(&mut client.client).client_auth_cert_resolver = requests.clone();
            // A hello looks for a restore too, so all are written beforehand.
            let started = [false, false, true].map(|is_restored| {
                let mut near = End::client(&client, "server");
                (near.exchange(&[]), near, is_restored)
            });
            for (hello, mut near, is_restored) in started {
                if is_restored {
                    pose_as_restored();
                }
                near.exchange(&End::server(&server).exchange(&hello));
            }
            let names = requests.0.lock().unwrap();
            assert!(names[0] == names[1] && names[1] != names[2]);
        }));
    }
}

/// Keeps the `certificate_authorities` of each CertificateRequest.
#[derive(Debug, Default)]
struct Requests(Mutex<Vec<Vec<u8>>>);

impl ResolvesClientCert for Requests {
    fn resolve(&self, names: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.lock().unwrap().push(names.concat());
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}
