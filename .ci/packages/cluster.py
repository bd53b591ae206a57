"""A real control plane on loopback, and a stand-in for the kubelet.

Run it only in a network and mount namespace of its own. All pods share that namespace's loopback.
"""

import base64
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar
from urllib.request import ProxyHandler, build_opener

Object = dict[str, Any]
T = TypeVar("T")
running: dict[str, subprocess.Popen[bytes]] = {}


def run(*command: object, stdin: str | None = None) -> str:
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=120)
    if done.returncode != 0:
        raise OSError(f"{command} failed: {done.stdout}{done.stderr}")
    return done.stdout


def eventually(what: str, attempt: Callable[[], T | None]) -> T:
    """Repeats an attempt until it gives a true value."""
    deadline, cause = time.monotonic() + 120, None
    while time.monotonic() < deadline:
        for name, process in running.items():
            assert process.poll() is None, f"{name} has exited"
        try:
            if result := attempt():
                return result
        except OSError as error:
            cause = error
        time.sleep(0.2)
    raise TimeoutError(f"gave up waiting for {what}: {cause}")


def start(stack: ExitStack, log: str, *command: object) -> None:
    """Runs a program until the stack closes."""
    with open(f"{log}.log", "w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    running[log] = process
    stack.callback(running.pop, log)
    stack.callback(process.wait)
    stack.callback(process.kill)


def fetch(port: int, path: str) -> str:
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
        return answer.read().decode()


def get(namespace: str, *what: str) -> Object:
    return json.loads(run("kubectl", "get", "-n", namespace, *what, "-o", "json"))


def start_control_plane(stack: ExitStack) -> None:
    """Starts etcd, the API server and the controllers that make pods, and points KUBECONFIG at them."""
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
        "-keyout", "cluster.key", "-out", "cluster.crt", "-subj", "/CN=cluster")
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
        "-keyout", "api.key", "-out", "api.crt", "-subj", "/CN=admin/O=system:masters",
        "-CA", "cluster.crt", "-CAkey", "cluster.key", "-addext", "basicConstraints=CA:FALSE",
        "-addext", "subjectAltName=DNS:kubernetes.default.svc,IP:127.0.0.1")
    run("openssl", "genrsa", "-out", "tokens.key")
    os.environ["KUBECONFIG"] = str(Path("kubeconfig").absolute())
    run("kubectl", "config", "set-cluster", "own", "--server=https://127.0.0.1", "--certificate-authority=cluster.crt")
    run("kubectl", "config", "set-credentials", "own", "--client-certificate=api.crt", "--client-key=api.key")
    run("kubectl", "config", "set-context", "own", "--cluster=own", "--user=own")
    run("kubectl", "config", "use-context", "own")
    # No namespace takes a pod that falls short of the level `restricted`.
    security = {"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
                "defaults": {"enforce": "restricted"}}
    Path("admission.json").write_text(json.dumps(
        {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
         "plugins": [{"name": "PodSecurity", "configuration": security}]}))

    start(stack, "etcd", "etcd")
    start(stack, "kube-apiserver", "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--secure-port=443",
          "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
          "--tls-cert-file=api.crt", "--tls-private-key-file=api.key", "--client-ca-file=cluster.crt",
          "--authorization-mode=RBAC", "--admission-control-config-file=admission.json",
          "--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=https://kubernetes.default.svc",
          "--service-account-key-file=tokens.key", "--service-account-signing-key-file=tokens.key")
    eventually("the API server", lambda: run("kubectl", "get", "--raw", "/readyz"))
    start(stack, "kube-controller-manager", "kube-controller-manager", "--kubeconfig=kubeconfig", "--secure-port=0",
          "--leader-elect=false", "--root-ca-file=cluster.crt",
          "--controllers=deployment,garbagecollector,replicaset,root-ca-cert-publisher,serviceaccount,statefulset")


class Pod:
    """Runs a pod as the API server describes it, with its user, its volumes and a read-only root."""

    def __init__(self, namespace: str, selector: str) -> None:
        pod = eventually(f"the pod {selector}", lambda: get(namespace, "pods", "-l", selector)["items"])[0]
        self.namespace, self.metadata, self.spec = namespace, pod["metadata"], pod["spec"]
        self.name: str = self.metadata["name"]
        self.containers: list[Object] = self.spec.get("initContainers", []) + self.spec["containers"]
        self.volumes = {volume["name"]: self._mount(volume) for volume in self.spec["volumes"]}

    def start(self, stack: ExitStack) -> None:
        self._publish()
        for container in self.containers:
            command = self._command(container, *container.get("command", ["weftls"]), *container.get("args", []))
            if container not in self.spec["containers"] and "restartPolicy" not in container:
                run(*command)
                continue
            start(stack, f"{self.name}-{container['name']}", *command)
            self._probe(container, "startupProbe")
        self.await_readiness()

    def await_readiness(self) -> None:
        for container in self.containers:
            self._probe(container, "readinessProbe")
            self._probe(container, "livenessProbe")

    def exec(self, *command: str) -> str:
        return run(*self._command(self.spec["containers"][0], *command))

    def _probe(self, container: Object, kind: str) -> None:
        if probe := container.get(kind):
            request = probe["httpGet"]
            [port] = [port["containerPort"] for port in container["ports"] if port["name"] == request["port"]]
            eventually(f"the {kind} of {self.name}", lambda: fetch(port, request["path"]))

    def _publish(self) -> None:
        """Makes the names of the services that select this pod resolve."""
        ports = {port["name"]: port["containerPort"] for each in self.containers for port in each.get("ports", [])}
        for service in get(self.namespace, "services")["items"]:
            if service["spec"]["selector"].items() <= self.metadata["labels"].items():
                for port in service["spec"]["ports"]:
                    assert ports.get(port["targetPort"], port["targetPort"]) == port["port"], "no port is translated here"
                with open("hosts", "a") as hosts:
                    print(f"127.0.0.1 {service['metadata']['name']}.{self.namespace}.svc", file=hosts)

    def _mount(self, volume: Object) -> Path:
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        # A claim that was deleted and made again has a new id, and so an empty folder.
        owner = get(self.namespace, "pvc", claim)["metadata"] if claim else self.metadata
        folder = Path("volumes", owner["uid"], volume["name"]).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        shutil.chown(folder, group=self.spec["securityContext"]["fsGroup"])
        folder.chmod(0o2775)
        for source in volume.get("projected", {}).get("sources", [volume]):
            for name, contents in self._files(source).items():
                (folder / name).write_bytes(contents)
                (folder / name).chmod(source.get("secret", {}).get("defaultMode", 0o644))
        return folder

    def _files(self, source: Object) -> dict[str, bytes]:
        if token := source.get("serviceAccountToken"):
            audience = [f"--audience={token['audience']}"] if "audience" in token else []
            text = run("kubectl", "create", "token", "-n", self.namespace, self.spec["serviceAccountName"],
                       "--bound-object-kind=Pod", f"--bound-object-name={self.name}", *audience)
            return {token["path"]: text.encode()}
        if config := source.get("configMap"):
            data = eventually("a ConfigMap", lambda: get(self.namespace, "configmap", config["name"]))["data"]
            return {name: text.encode() for name, text in data.items()}
        if secret := source.get("secret"):
            data = self._secret(secret["secretName"])
            return {item["path"]: data[item["key"]] for item in secret["items"]} if "items" in secret else data
        return {}

    def _secret(self, name: str) -> dict[str, bytes]:
        return {key: base64.b64decode(text) for key, text in get(self.namespace, "secret", name)["data"].items()}

    def _command(self, container: Object, *command: str) -> list[object]:
        # Any image but ours is the sample's Python, and this machine's own stands in for that.
        root = Path("image").absolute() if container["image"] == "weftls" else Path("/")
        sandbox: list[object] = ["bwrap", "--die-with-parent", "--clearenv", "--setenv", "PATH", "/usr/bin"]
        for top in ["usr", "lib", "lib64", "etc/ssl"]:
            sandbox += ["--ro-bind-try", root / top, f"/{top}"]
        sandbox += ["--ro-bind", Path("hosts").absolute(), "/etc/hosts", "--ro-bind", "/sys", "/sys"]
        sandbox += ["--bind", "/proc", "/proc", "--dev", "/dev"]
        for mount in container.get("volumeMounts", []):
            sandbox += ["--ro-bind" if mount.get("readOnly") else "--bind", self.volumes[mount["name"]], mount["mountPath"]]
        for variable in container.get("env", []):
            secret = variable["valueFrom"]["secretKeyRef"]
            sandbox += ["--setenv", variable["name"], self._secret(secret["name"])[secret["key"]].decode()]
        user = self.spec["securityContext"]
        return ["setpriv", f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}", f"--groups={user['fsGroup']}",
                *sandbox, "--remount-ro", "/", *command]
