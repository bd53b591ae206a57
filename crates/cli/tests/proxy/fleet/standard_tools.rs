//! EST clients that are not ours.

use super::*;

#[test]
#[ignore = "needs OpenSSL 3.5 and curl"]
fn curl_and_openssl_enrol_and_renew_as_the_manual_says() {
    let fleet = Fleet::new("");
    fleet.token("billing", "");
    fleet.site.write("ca.crt", fleet.site.read("root/ca.crt"));
    let manual = include_str!("../../../../../docs/reference/ca.md");
    let (_, script) = manual.split_once("EST=").unwrap();
    let (script, _) = script.split_once("```").unwrap();
    let script = script.replace("ca.internal:8443", fleet.front.address());

    let mut shell = fleet.site.command("bash", "-e -o pipefail -c");
    let peers = std::env::var("WEFTLS_PEERS").expect("WEFTLS_PEERS is set");
    shell.arg(format!("PATH={peers}:$PATH; EST={script}"));
    shell.env("no_proxy", "*");
    Process::spawn(shell).finish().success();

    let trust = Trust::from_file(fleet.site.path("ca.crt")).unwrap();
    let authorities = Certificate::chain_from_file(fleet.site.path("authorities.crt")).unwrap();
    for name in ["first", "next"] {
        let [chain, key] = ["crt", "key"].map(|kind| fleet.site.path(&format!("{name}.{kind}")));
        let leaf = Identity::from_files(chain, key).unwrap().leaf().clone();
        assert_eq!(leaf.dns_names(), ["billing"]);
        let (issuer, now) = ([authorities[0].der().clone()], UnixTime::now());
        let verified = trust.verify(leaf.der(), &issuer, Usage::Client, now, |_| true);
        assert!(verified.unwrap().is_post_quantum());
    }
}

/// It has nothing post-quantum, so the CA is an ECDSA one.
#[test]
#[ignore = "needs strongSwan's pki"]
fn strongswan_enrols_and_renews() {
    let site = Site::new();
    site.run("ca init --dir ca --algorithm ecdsa-p256")
        .success();
    let service = serve(&site, "ca", "");
    let token = site.run("ca token --dir ca --name gateway").success();
    site.write("strongswan.conf", "libtls {\n version_max = 1.3\n}\n");
    let pki = |line: &str| {
        let mut command = site.command("pki", &format!("{line} --outform pem"));
        command.env("STRONGSWAN_CONF", site.path("strongswan.conf"));
        Process::spawn(command).finish().success()
    };
    let ca = format!("--url https://{} --cacert ca/ca.crt", service.address);
    assert_eq!(pki(&format!("--estca {ca}")), site.read("ca/ca.crt"));

    for (name, proof) in [
        ("first", format!("--userpass gateway:{token}")),
        ("next", "--cert first.crt --key first.key".to_owned()),
    ] {
        let (chain, key) = (format!("{name}.crt"), format!("{name}.key"));
        site.write(&key, pki("--gen --type ecdsa --size 256"));
        site.write("request", pki(&format!("--req --in {key} --dn CN=gateway")));
        site.write(&chain, pki(&format!("--est {ca} --in request {proof}")));
        let identity = Identity::from_files(site.path(&chain), site.path(&key)).unwrap();
        assert_eq!(identity.leaf().dns_names(), ["gateway"]);
    }
}
