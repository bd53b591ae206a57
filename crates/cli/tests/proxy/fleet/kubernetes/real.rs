//! A real kube-apiserver and etcd, on loopback. No pod runs, since tokens need only its object.

use std::net::TcpListener;
use std::path::PathBuf;

use super::*;

#[test]
#[ignore = "needs etcd and kube-apiserver in WEFTLS_KUBERNETES, and WEFTLS_PEERS"]
fn identity_ends_with_the_pod_on_a_real_api_server() {
    let cluster = ControlPlane::new();
    let server = cluster.start("old.key");
    cluster.create("api/v1/namespaces", json!({"metadata": {"name": "shop"}}));
    for name in ["ca", "billing"] {
        cluster.create(ACCOUNTS, json!({"metadata": {"name": name}}));
    }
    for name in ["deleted", "kept"] {
        let spec =
            json!({"serviceAccountName": "billing", "containers": [{"name": "a", "image": "a"}]});
        cluster.create(PODS, json!({"metadata": {"name": name}, "spec": spec}));
    }
    let site = Site::new();
    site.write("ca.token", cluster.token("ca", json!({})));
    let flags = format!(
        "--kubernetes-api {} --kubernetes-cacert {} --kubernetes-token-file ca.token \
         --kubernetes-trust-domain shop.test --kubernetes-dns {{account}}.{{namespace}}.svc",
        cluster.url,
        cluster.site.path("server/ca.crt").display()
    );
    let fleet = Fleet::at(site, &flags);
    let project = |host: &str, pod: &str| {
        let spec = json!({"audiences": ["weftls"], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}});
        (fleet.site).write(&format!("{host}.token"), cluster.token("billing", spec));
    };
    let join = |host| fleet.enroll(host, &format!("{KNOWN} --force"));
    let await_refusal = |host, cause| eventually(cause, || join(host).stderr.contains(cause));

    // The one right that the CA needs beyond those of every account.
    eventually("the missing right shows", || {
        (fleet.service.status().1.to_string()).contains("tokenreviews: the answer is 403")
    });
    let binding = json!({
        "metadata": {"name": "ca"},
        "roleRef": {"kind": "ClusterRole", "name": "system:auth-delegator"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "shop", "name": "ca"}],
    });
    cluster.create(
        "apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        binding,
    );
    eventually("the CA is ready", || fleet.service.status().0 == 200);

    for pod in ["deleted", "kept"] {
        project(pod, pod);
        join(pod).success();
    }
    let certificate = fleet.certificate("kept");
    assert_eq!(certificate.uris(), [URI]);
    assert_eq!(certificate.dns_names(), ["billing.shop.svc"]);
    cluster
        .call("DELETE", &format!("{PODS}/deleted"), json!({}))
        .success();
    await_refusal("deleted", "rejected by the API server");
    join("kept").success();

    // From RS256 to ES512, with the old key withdrawn.
    drop(server);
    let _server = cluster.start("new.key");
    fleet.site.write("ca.token", cluster.token("ca", json!({})));
    project("fresh", "kept");
    eventually("the new key counts", || join("fresh").code == Some(0));
    await_refusal("kept", "not signed by a key of the cluster");

    let revoked = fleet
        .site
        .run("ca revoke --dir ca --pod shop/kept")
        .success();
    let pod = cluster
        .call("GET", &format!("{PODS}/kept"), json!({}))
        .success();
    let pod: Value = serde_json::from_str(&pod).unwrap();
    assert_contains(&revoked, &[pod["metadata"]["uid"].as_str().unwrap()]);
    assert_contains(&join("fresh").failure(), &["barred"]);
}

struct ControlPlane {
    _etcd: Process,
    etcd_url: String,
    url: String,
    site: Site,
}

impl ControlPlane {
    fn new() -> Self {
        let site = Site::with(weftls::pki::Algorithm::EcdsaP256);
        site.issue("api", &ecdsa("api").ip([127, 0, 0, 1]));
        site.write("users.csv", "admin,admin,admin,system:masters\n");
        for line in [
            "genrsa -out old.key 2048",
            "ecparam -name secp521r1 -genkey -noout -out new.key",
        ] {
            Process::spawn(site.command(program("WEFTLS_PEERS", "openssl"), line))
                .finish()
                .success();
        }
        // Neither program can choose its own port.
        let ports = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [clients, peers, api] = ports.map(|port| port.local_addr().unwrap());
        let flags = format!(
            "--name one --data-dir etcd --unsafe-no-fsync --initial-cluster one=http://{peers} \
             --listen-client-urls http://{clients} --advertise-client-urls http://{clients} \
             --listen-peer-urls http://{peers} --initial-advertise-peer-urls http://{peers}"
        );
        Self {
            _etcd: Process::spawn(site.command(program("WEFTLS_KUBERNETES", "etcd"), &flags)),
            etcd_url: format!("http://{clients}"),
            url: format!("https://{api}"),
            site,
        }
    }

    /// Starts the API server, which signs with `key` and accepts no other.
    fn start(&self, key: &str) -> Process {
        let (etcd, (_, port)) = (&self.etcd_url, self.url.rsplit_once(':').unwrap());
        let flags = format!(
            "--etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {port} \
             --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir api \
             --service-cluster-ip-range 192.0.2.0/24 --token-auth-file users.csv \
             --tls-cert-file api/tls.crt --tls-private-key-file api/tls.key \
             --authorization-mode RBAC --service-account-issuer https://cluster.test \
             --service-account-signing-key-file {key} --service-account-key-file {key}"
        );
        let mut command =
            (self.site).command(program("WEFTLS_KUBERNETES", "kube-apiserver"), &flags);
        // Nothing may lead it to a cluster in which the test itself runs.
        command.env_clear();
        let mut server = Process::spawn(command);
        eventually("the API server is ready", || {
            assert!(server.is_running());
            self.call("GET", "readyz", json!({})).code == Some(0)
        });
        server
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Finished {
        let line = format!(
            "-q -sS --fail-with-body --noproxy * --cacert server/ca.crt --oauth2-bearer admin \
             -X {method} {}/{path} --json {body}",
            self.url
        );
        Process::spawn(self.site.command(program("WEFTLS_PEERS", "curl"), &line)).finish()
    }

    #[track_caller]
    fn create(&self, path: &str, object: Value) -> Value {
        serde_json::from_str(&self.call("POST", path, object).success()).unwrap()
    }

    fn token(&self, account: &str, spec: Value) -> String {
        let request = self.create(
            &format!("{ACCOUNTS}/{account}/token"),
            json!({"spec": spec}),
        );
        request["status"]["token"].as_str().unwrap().to_owned()
    }
}

fn program(variable: &str, name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(variable).expect(variable)).join(name)
}

const ACCOUNTS: &str = "api/v1/namespaces/shop/serviceaccounts";
const PODS: &str = "api/v1/namespaces/shop/pods";
