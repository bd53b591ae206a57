//! What a CA signs, and what it accepts as its own certificate.

use std::fs;

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Options, Terms};
use weftls_pki::file::Existing;
use weftls_pki::{CaLimits, Certificate, PrivateKey, Reason};

use super::handmade::*;
use super::site::*;
use super::*;

impl Party {
    /// A signing request for its name and key.
    fn request(&self, extensions: &[Vec<u8>]) -> Vec<u8> {
        self.request_for(self.key.public_key().spki(), extensions)
    }

    fn request_for(&self, spki: &[u8], extensions: &[Vec<u8>]) -> Vec<u8> {
        let id = [6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14];
        let wanted = sequence(&[&id, &element(0x31, &sequence(&[&extensions.concat()]))]);
        self.sign(&sequence(&[
            &[2, 1, 0],
            &self.name,
            spki,
            &element(0xa0, &wanted),
        ]))
    }
}

#[test]
fn a_request_for_a_leaf_needs_a_name_and_gets_no_ca() {
    let site = Site::new();
    let sign = |party: &Party, extensions: &[Vec<u8>]| {
        let csr = site.write("csr", party.request(extensions));
        (site.ca()).sign(csr, None, None, site.path("out"), Existing::Replace)
    };
    let mut party = Party::uncertified("web");
    assert_eq!(sign(&party, &[]).unwrap().dns_names(), ["web"]);
    let only_db = [alt_names(&[dns("db")])];
    assert_eq!(sign(&party, &only_db).unwrap().dns_names(), ["db"]);
    refused(sign(&party, &[ca(None)]), &["only leaves"]);
    refused(
        sign(&party, &[alt_names(&[element(0x81, b"a@b")])]),
        &["not a DNS name"],
    );
    party.name = sequence(&[]);
    assert_eq!(sign(&party, &only_db).unwrap().dns_names(), ["db"]);
    refused(sign(&party, &[]), &["no common name"]);
}

#[test]
fn a_request_may_have_a_null_parameter_and_no_other() {
    let (site, party) = (Site::new(), Party::uncertified("web"));
    let request = party.request(&[]);
    let start = 2 + usize::from(request[1] & 0x7f);
    let (body, rest) = request[start..].split_at(request.len() - start - ED25519.len() - 67);
    let sign = |parameter: &[u8]| {
        let algorithm = sequence(&[&ED25519[2..], parameter]);
        let csr = site.write("csr", sequence(&[body, &algorithm, &rest[ED25519.len()..]]));
        (site.ca()).sign(csr, None, None, site.path("out"), Existing::Replace)
    };
    assert_eq!(sign(&[5, 0]).unwrap().dns_names(), ["web"]);
    refused(sign(&[2, 1, 0]), &["not supported"]);
}

#[test]
fn an_applicant_may_ask_only_for_what_was_granted() {
    let site = Site::new();
    let granted = quick("web").dns("web.shop").ip([10, 0, 0, 1]).uri("urn:a");
    let granted = Applicant::vouched(granted);
    let enrol = |csr: Vec<u8>| site.ca().enrol(&granted, &csr, &Terms::default(), |_| true);
    let (party, ip) = (Party::uncertified("web"), |last| {
        element(0x87, &[10, 0, 0, last])
    });
    enrol(party.request(&[alt_names(&[dns("WEB.shop"), ip(1), uri("urn:a")])])).unwrap();
    enrol(Party::uncertified("web.shop").request(&[])).unwrap();
    refused(enrol(Party::uncertified("db").request(&[])), &["\"db\""]);
    for (extension, cause) in [
        (alt_names(&[dns("db")]), "\"db\""),
        (alt_names(&[ip(2)]), "10.0.0.2"),
        (alt_names(&[uri("urn:b")]), "urn:b"),
        (alt_names(&[element(0x81, b"a@b")]), "never granted"),
        (ca(None), "a CA certificate"),
    ] {
        refused(enrol(party.request(&[extension])), &[cause]);
    }
    // Under another encoding, a revoked key would not be recognised.
    let wrapped = sequence(&[ED25519, &bits(party.key.public_key().spki())]);
    refused(enrol(party.request_for(&wrapped, &[])), &["wrapped twice"]);
}

#[test]
fn an_outside_ca_needs_a_key_and_a_plain_name_of_its_own() {
    let site = Site::new();
    let issuer = site
        .ca()
        .intermediate(&quick("issuer"), site.path("issuer"));
    let issuer = issuer.unwrap();
    let sign = |party: &Party| {
        let csr = site.write("csr", party.request(&[]));
        issuer.sign_intermediate(csr, &CaLimits::default(), None, site.path("out.crt"))
    };
    let (mut nameless, mut copy) = (Party::uncertified(""), Party::uncertified("copy"));
    nameless.name = sequence(&[]);
    copy.key = PrivateKey::from_file(site.path("ca/ca.key")).unwrap();
    let stolen = site.issue(&issuer, "stolen");
    revoke(&issuer, &stolen, Reason::KeyCompromise);
    let mut thief = Party::uncertified("thief");
    thief.key = PrivateKey::from_file(site.path("stolen/tls.key")).unwrap();
    for (party, cause) in [
        (nameless, "needs a subject"),
        (Party::uncertified("a\0b"), "1 to 253 bytes"),
        (Party::uncertified("ROOT"), "no CA above it has"),
        (copy, "key of this CA, or of one above"),
        (thief, "make a new key"),
    ] {
        refused(sign(&party), &[cause]);
    }
    sign(&Party::uncertified("partner")).unwrap();
}

#[test]
fn an_outside_ca_that_peers_would_refuse_is_not_certified() {
    let site = Site::new();
    let not_partner = exclude(&element(0xa4, &name("partner")));
    let top = Party::root("top", &[ca(None), not_partner]);
    fs::create_dir(site.path("top")).unwrap();
    site.write("top/ca.key", top.key.to_pem().as_bytes());
    site.write("top/ca.crt", top.pem());
    let top = CaDirectory::open(site.path("top")).unwrap();
    let sign = |name| {
        let csr = site.write("csr", Party::uncertified(name).request(&[]));
        top.sign_intermediate(csr, &CaLimits::default(), None, site.path("out.crt"))
    };
    refused(sign("partner"), &["peers would refuse"]);
    assert!(!site.path("out.crt").exists());
    sign("other").unwrap();
}

#[test]
fn a_new_ca_states_its_key_usage_and_the_narrowest_of_its_limits() {
    let site = Site::new();
    let has = |certificate: &Certificate, extension: Vec<u8>| {
        (certificate.der().windows(extension.len())).any(|it| it == extension)
    };
    let sign = |levels, asked: &[Vec<u8>]| {
        let csr = site.write("csr", Party::uncertified("partner").request(asked));
        let (limits, out) = (CaLimits::default().path_length(levels), levels.to_string());
        site.ca()
            .sign_intermediate(csr, &limits, None, site.path(&out))
            .unwrap()
    };
    assert!(has(&sign(0, &[ca(Some(5))]), ca(Some(0))));
    let modest = sign(2, &[ca(Some(1)), exclude(&dns("prod"))]);
    assert!(has(&modest, ca(Some(1))) && has(&modest, exclude(&dns("prod"))));
    assert!(has(&modest, key_usage(KEY_CERT_SIGN | CRL_SIGN)));

    let top = Authority::new_root(&quick("top").limits(CaLimits::default().path_length(2)));
    let below = top.unwrap().intermediate(&quick("below")).unwrap();
    assert!(has(below.certificate(), ca(Some(1))));
}

#[test]
fn an_outside_answer_has_to_make_a_working_ca_and_fit_what_was_issued() {
    let site = Site::new();
    let top = Party::root("top", &[ca(None)]);
    let key_id = |id| extension(14, false, &[4, 1, id]);
    let own = top.issue("own", &[ca(None), key_id(1)]);
    fs::create_dir(site.path("own")).unwrap();
    site.write("own/ca.key", own.key.to_pem().as_bytes());
    let install = |answer: &Party, above: &Party| {
        let files = [site.write("answer.crt", answer.pem() + &above.pem())];
        CaDirectory::install(&site.path("own"), &files, Options::default())
    };
    for (answer, cause) in [
        (top.certify(&own, &[]), "subordinate CA"),
        (
            top.certify(&own, &[ca(None), key_usage(KEY_CERT_SIGN)]),
            "cRLSign",
        ),
        (own.expired(&top), "expired"),
        (own.forged(), ""),
    ] {
        refused(install(&answer, &top), &[cause]);
    }
    refused(
        install(&own, &Party::root("other", &[ca(None)])),
        &["not among"],
    );
    install(&own, &top).unwrap();

    let mut renamed = own.clone();
    renamed.name = name("renamed");
    for (party, id) in [(&renamed, 1), (&own, 2)] {
        let answer = top.certify(party, &[ca(None), key_id(id)]);
        refused(install(&answer, &top), &["would not fit"]);
    }
    install(&own, &top).unwrap();

    site.write("own/ca.crt", top.certify(&own, &[]).pem() + &top.pem());
    refused(
        CaDirectory::open(site.path("own")),
        &["not a CA certificate"],
    );
    let limited = top.certify(&own, &[ca(None), key_usage(KEY_CERT_SIGN)]);
    site.write("own/ca.crt", limited.pem() + &top.pem());
    fs::remove_file(site.path("own/ca.crl")).unwrap();
    let signed = CaDirectory::open(site.path("own"))
        .unwrap()
        .refresh_crl(None);
    refused(signed, &["does not allow revocation lists"]);
}

#[test]
fn no_new_certificate_gets_a_malformed_spiffe_id() {
    let (ca, site) = (root("root"), Site::new());
    let long = format!("spiffe://shop/{}", "a".repeat(2048 - 14));
    for id in ["spiffe://a-b_c.1/Ns/..a/B-_.9", &long] {
        ca.issue(&quick("a").uri(id).uri(id)).unwrap();
    }
    for (uris, cause) in [
        ("spiffe://shop", "the form"),
        ("SPIFFE://shop/a", "the form"),
        ("spiffe:/shop/a", "the form"),
        ("spiffe:///a", "its domain"),
        ("spiffe://Shop/a", "its domain"),
        ("spiffe://shop:80/a", "its domain"),
        ("spiffe://me@shop/a", "its domain"),
        ("spiffe://shop/", "no part"),
        ("spiffe://shop/a//b", "no part"),
        ("spiffe://shop/./b", "no part"),
        ("spiffe://shop/a/..", "no part"),
        ("spiffe://shop/a?b", "only letters"),
        ("spiffe://shop/a#b", "only letters"),
        ("spiffe://shop/%2e", "only letters"),
        (&format!("{long}a"), "2,048"),
        ("spiffe://shop/a spiffe://shop/b", "only URI"),
        ("urn:a spiffe://shop/a", "only URI"),
    ] {
        let request = uris.split(' ').fold(quick("a"), Request::uri);
        refused(ca.issue(&request), &[cause]);
        let names: Vec<_> = uris.split(' ').map(uri).collect();
        let csr = site.write("csr", Party::uncertified("a").request(&[alt_names(&names)]));
        let signed = (site.ca()).sign(csr, None, None, site.path("out"), Existing::Replace);
        refused(signed, &[cause]);
    }
}
