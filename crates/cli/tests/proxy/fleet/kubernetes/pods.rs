//! A pod's identity from its first token to its end, with an API server that the test plays.

use std::io::{BufRead, BufReader};

use super::*;

#[test]
fn each_renewal_needs_a_token_that_the_api_server_still_accepts() {
    let (api, fleet) = Api::with_fleet("");
    fleet
        .site
        .write("pod.token", api.token("billing", "billing-0", "uid-1"));
    fleet.enroll("pod", KNOWN).success();
    fleet.enroll("pod", "--force").success();

    // Its key alone buys nothing, and the refusal is the kind after which hosts show their token.
    let keyed = format!(
        "enroll --ca {} --identity hosts/pod --force --log-level warn",
        fleet.front.address()
    );
    assert_contains(&fleet.site.run(&keyed).failure(), &["403", "is a pod's"]);

    fleet
        .site
        .write("pod.token", api.token("orders", "billing-0", "uid-1"));
    fleet.enroll("pod", "--force").success();
    assert_eq!(
        fleet.certificate("pod").uris(),
        ["spiffe://shop.test/ns/shop/sa/orders"]
    );

    let other = json!({"username": "system:serviceaccount:shop:other"});
    for (changes, cause) in [
        (
            json!({"authenticated": null, "error": "pods \"billing-0\" not found"}),
            "not found",
        ),
        (json!({"user": other}), "another account"),
        (
            json!({"audiences": ["https://cluster.test"]}),
            "another account or audience",
        ),
    ] {
        api.state.lock().unwrap().verdict = changes;
        assert_contains(&fleet.enroll("pod", "--force").failure(), &["401", cause]);
    }

    // A stranger's token is never passed on.
    let forged = Key::ecdsa().token("one", json!({}));
    fleet.site.write("stranger.token", &forged);
    assert_contains(
        &fleet.enroll("stranger", KNOWN).failure(),
        &["not signed by"],
    );
    assert!(!api.state.lock().unwrap().reviewed.contains(&forged));
}

#[test]
fn the_status_shows_when_no_token_can_be_checked() {
    let (api, fleet) = Api::with_fleet("");
    let service = &fleet.service;
    service.await_metric("ca_kubernetes_up", 1.0);
    fleet
        .site
        .write("pod.token", api.token("billing", "billing-0", "uid-1"));

    fleet.site.write("ca.token", "stale");
    assert_contains(&fleet.enroll("pod", KNOWN).failure(), &["503"]);
    let (code, report) = service.status();
    assert_eq!(code, 503);
    assert_contains(&report.to_string(), &["tokenreviews", "403"]);
    service.await_metric("ca_kubernetes_up", 0.0);
    fleet.join("host");

    // Both changes are noticed with no pod's help.
    fleet.site.write("ca.token", "reviewer");
    eventually("it recovers", || service.status().0 == 200);
    fleet.enroll("pod", KNOWN).success();
    fleet.site.write("ca.token", "stale");
    eventually("it fails again", || service.status().0 == 503);
}

#[test]
fn one_pod_is_revoked_and_its_replicas_and_successor_are_not() {
    let (api, fleet) = Api::with_fleet("");
    let join = |host: &str, pod, uid| {
        (fleet.site).write(&format!("{host}.token"), api.token("billing", pod, uid));
        fleet.enroll(host, &format!("{KNOWN} --force"))
    };
    let ca = |command: &str| fleet.site.run(&format!("ca {command} --dir ca"));
    for _ in 0..2 {
        join("stolen", "a---0", "uid-1").success();
    }
    join("replica", "a---1", "uid-2").success();
    fleet.service.log("certificate issued", "shop/a---0");

    assert_contains(&ca("revoke --pod shop/a").failure(), &["no record"]);
    assert_contains(&ca("revoke --pod shop/a---0").success(), &["uid-1"]);
    let rows: Vec<Value> = serde_json::from_str(&ca("list --json").success()).unwrap();
    let states = |pod: &str| -> Vec<_> {
        let rows = rows.iter().filter(|row| row["pod"] == pod);
        rows.map(|row| row["state"].clone()).collect()
    };
    assert_eq!(states("shop/a---0"), ["revoked"; 2]);
    assert_eq!(states("shop/a---1"), ["valid"]);

    assert_contains(
        &join("stolen", "a---0", "uid-1").failure(),
        &["uid-1", "barred"],
    );
    join("replica", "a---1", "uid-2").success();
    join("successor", "a---0", "uid-3").success();
    assert_contains(&ca("bar").success(), &["uid-1"]);
    ca("bar --pod-uid uid-1 --lift").success();
    join("stolen", "a---0", "uid-1").success();
    fleet.certificate("stolen");
}

#[test]
fn revoking_a_pod_covers_the_certificates_that_a_restore_has_lost() {
    let (api, fleet) = Api::with_fleet("");
    for (host, uid) in [("stolen", "uid-1"), ("replica", "uid-2")] {
        (fleet.site).write(&format!("{host}.token"), api.token("billing", host, uid));
        fleet.enroll(host, KNOWN).success();
        fleet.enroll(host, "--force").success();
        let record = format!("ca/issued/{}.crt", fleet.certificate(host).serial());
        std::fs::remove_file(fleet.site.path(&record)).unwrap();
    }
    fleet
        .site
        .run("ca revoke --dir ca --pod shop/stolen")
        .success();
    let verify = |host| {
        let line = format!("verify --cacert root/ca.crt --crl ca/ca.crl hosts/{host}/tls.crt");
        fleet.site.run(&line)
    };
    assert_contains(&verify("stolen").stderr, &["revoked"]);
    verify("replica").success();
}

#[test]
fn names_are_legal_and_none_is_anothers() {
    let templates = "--kubernetes-dns {account}.{namespace}.svc --kubernetes-dns {account}.{namespace}.svc.test";
    let (api, fleet) = Api::with_fleet(&format!(
        "{templates} --dns CA.shop.svc --dns *.all.shop.svc"
    ));
    let join = |account: &str| {
        fleet
            .site
            .write("pod.token", api.token(account, "pod", "uid"));
        fleet.enroll("pod", &format!("{KNOWN} --force")).success();
        fleet.certificate("pod")
    };
    assert_eq!(
        join("web").dns_names(),
        ["web.shop.svc", "web.shop.svc.test"]
    );
    assert_eq!(join("web.bank").dns_names()[0], "web.bank.shop.svc");
    assert_eq!(join("ca").dns_names(), ["ca.shop.svc.test"]);
    assert_eq!(join("a.all").dns_names(), ["a.all.shop.svc.test"]);

    let [fits, long, longest] = [37, 38, 253].map(|length| "a".repeat(length));
    let whole = |account: &str| format!("system:serviceaccount:shop:{account}");
    assert_eq!(join(&fits).common_name().unwrap(), whole(&fits));
    let (first, second) = (join(&long), join(&longest));
    for certificate in [&first, &second] {
        assert_eq!(certificate.common_name().unwrap().len(), 64);
    }
    assert_ne!(first.common_name(), second.common_name());
    assert!(second.uris()[0].ends_with(&longest) && second.dns_names().is_empty());

    let bar = format!("ca bar --dir ca --name {}", whole(&longest));
    fleet.site.run(&bar).success();
    assert_contains(&fleet.enroll("pod", "--force").failure(), &["barred"]);
}

#[test]
fn a_template_that_could_mix_up_namespaces_is_refused() {
    for (templates, cause) in [
        ("{account}.svc", "whole label"),
        ("{account}-{namespace}.svc", "whole label"),
        ("{account}.{namespace}-a.svc", "whole label"),
        ("{account}.{namespace}", "whole label"),
        ("{namespace}.{account}.svc", "to the left"),
        ("*.{namespace}.svc", "DNS name"),
        ("{pod}.{namespace}.svc", "DNS name"),
        ("{namespace}.SVC", "DNS name"),
        ("{namespace}.svc.", "DNS name"),
        (
            "{account}.{namespace}.svc.test {account}.{namespace}.test",
            "could claim",
        ),
    ] {
        let source = Source::api_server("https://cluster.test").unwrap();
        let mut settings = Settings::new(source, "shop.test");
        settings.dns_templates = templates.split(' ').map(String::from).collect();
        assert_contains(&Cluster::new(settings).unwrap_err().to_string(), &[cause]);
    }
}

/// Answers the bearer of the token `reviewer`, and accepts every token unless it is told otherwise.
struct Api {
    key: Key,
    state: Arc<Mutex<State>>,
    _server: Backend,
}

#[derive(Default)]
struct State {
    /// Fields that replace those of a TokenReview's status. Null removes one.
    verdict: Value,
    reviewed: Vec<String>,
}

impl Api {
    fn with_fleet(flags: &str) -> (Self, Fleet) {
        let (key, state) = (Key::ecdsa(), Arc::new(Mutex::default()));
        let (keys, shared) = (jwks(&[("one", &key)]), state.clone());
        let server = Backend::new(move |stream| answer(&stream, &keys, &shared));
        let site = Site::new();
        site.write("ca.token", "reviewer\n");
        let flags = format!(
            "--kubernetes-api http://{} --kubernetes-token-file ca.token \
             --kubernetes-trust-domain shop.test {flags}",
            server.address()
        );
        (
            Self {
                key,
                state,
                _server: server,
            },
            Fleet::at(site, &flags),
        )
    }

    fn token(&self, account: &str, pod: &str, uid: &str) -> String {
        let subject = format!("system:serviceaccount:shop:{account}");
        let objects = json!({"namespace": "shop", "pod": {"name": pod, "uid": uid}});
        (self.key).token("one", json!({"sub": subject, "kubernetes.io": objects}))
    }
}

fn answer(mut stream: &TcpStream, keys: &str, state: &Mutex<State>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |text| text.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let (status, reply) = match head.split(" HTTP/").next().unwrap() {
        _ if !head.contains("Bearer reviewer\r\n") => (403, String::new()),
        "GET /.well-known/openid-configuration" => {
            (200, json!({"issuer": "https://cluster.test"}).to_string())
        }
        "GET /openid/v1/jwks" => (200, keys.to_owned()),
        "POST /apis/authentication.k8s.io/v1/tokenreviews" => {
            let spec = &serde_json::from_slice::<Value>(&body)?["spec"];
            let token = spec["token"].as_str().unwrap();
            let claims = token.split('.').nth(1).map_or(Value::Null, decode);
            let mut state = state.lock().unwrap();
            state.reviewed.push(token.to_owned());
            let user = json!({"username": claims["sub"].as_str().unwrap_or("ca")});
            let status =
                json!({"authenticated": true, "user": user, "audiences": spec["audiences"]});
            (
                201,
                json!({"spec": spec, "status": changed(status, &state.verdict)}).to_string(),
            )
        }
        _ => (404, String::new()),
    };
    let length = reply.len();
    write!(
        stream,
        "HTTP/1.1 {status} \r\nContent-Length: {length}\r\n\r\n{reply}"
    )
}

fn decode(part: &str) -> Value {
    serde_json::from_slice(&Base64UrlUnpadded::decode_vec(part).unwrap()).unwrap()
}
