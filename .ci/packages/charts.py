"""Installs the charts in a cluster of its own. The current folder holds the image's files in `image`."""

import re
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from cluster import Pod, eventually, fetch, get, run, start, start_control_plane

DEPLOY = Path(sys.argv[1])
WEFTLS = "image/usr/bin/weftls"


def install(namespace: str, *settings: str) -> None:
    run("helm", "upgrade", "--install", "weftls-ca", DEPLOY / "charts/weftls-ca", "-n", namespace,
        "--create-namespace", "--set", ",".join(["image=weftls", *settings]))


def fails(cause: str, attempt: Callable[[], object]) -> None:
    try:
        attempt()
    except OSError as error:
        assert cause in str(error), error
    else:
        raise AssertionError(f"nothing failed with: {cause}")


def refused(cause: str, namespace: str, *settings: str) -> None:
    fails(cause, lambda: install(namespace, *settings))


def replica(namespace: str, index: int = 0) -> Pod:
    return Pod(namespace, f"statefulset.kubernetes.io/pod-name=weftls-ca-{index}")


def ca(pod: Pod, *command: str) -> str:
    return pod.exec("weftls", "ca", *command, "--dir", "/data/ca")


def sample_talks(stack: ExitStack, namespace: str, fingerprint: str, *settings: str) -> None:
    run("helm", "install", "shop", DEPLOY / "charts/sample", "-n", namespace, "--create-namespace",
        "--set", ",".join(["image=weftls", f"fingerprint={fingerprint.strip()}", *settings]))
    ledger, orders = Pod(namespace, "app=ledger"), Pod(namespace, "app=orders")
    ledger.start(stack)
    orders.start(stack)
    # The startup probe holds the service back until its sidecar is ready, so even the first call passes.
    first = eventually("a call", Path(f"{orders.name}-orders.log").read_text)
    assert re.match(f"ledger was called by .*URI=spiffe://cluster.local/ns/{namespace}/sa/orders", first), first


def own_root() -> None:
    print("-- the sample talks through the default CA")
    install("weftls")
    with ExitStack() as stack:
        pod = replica("weftls")
        pod.start(stack)
        fingerprint = ca(pod, "fingerprint")
        sample_talks(stack, "shop", fingerprint)
        exported = "".join(fetch(port, "/_metrics/prometheus") for port in [7060, 6060, 6061])
        for metric in re.findall(r"weftls_\w+", (DEPLOY / "prometheus/alerts.yml").read_text()):
            assert re.search(f"^{metric}[ {{]", exported, re.MULTILINE), f"an alert needs {metric}"

    print("-- an upgrade and a reinstall keep its key and its records")
    install("weftls", "storage.size=1Gi", "extraArgs={--valid-for=12h}")
    run("helm", "uninstall", "weftls-ca", "-n", "weftls", "--cascade=foreground")
    eventually("the pod's end", lambda: not get("weftls", "pods")["items"])
    refused("already holds this CA's key", "weftls", "issuerSecret=issuer")
    refused("several replicas need", "weftls", "replicas=2")
    install("weftls")
    with ExitStack() as stack:
        pod = replica("weftls")
        pod.start(stack)
        assert ca(pod, "fingerprint") == fingerprint
        assert "ns/shop/sa/orders" in ca(pod, "list", "--json")


def replicas_on_postgres(stack: ExitStack) -> None:
    print("-- replicas share an intermediate from a Secret, and PostgreSQL")
    Path("postgres").mkdir()
    shutil.chown("postgres", "nobody")
    as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    run(*as_nobody, "initdb", "--no-sync", "-U", "weftls", "postgres")
    database = stack.enter_context(ExitStack())
    start(database, "postgres", *as_nobody, "postgres", "-D", "postgres", "-k", "", "-F")
    eventually("PostgreSQL", lambda: run("pg_isready", "-h", "127.0.0.1"))

    run(WEFTLS, "ca", "init", "--dir", "root")
    run(WEFTLS, "ca", "intermediate", "--dir", "root", "--name", "issuer-1", "--out", "issuer")
    run("kubectl", "create", "namespace", "shared")
    secret = ["kubectl", "create", "secret", "generic", "-n", "shared"]
    run(*secret, "issuer", "--from-file=issuer", "--from-file=root.crl=root/ca.crl")
    run(*secret, "postgres", "--from-literal=url=postgres://weftls@127.0.0.1/postgres")
    install("shared", "replicas=2", "issuerSecret=issuer", "postgresSecret=postgres")
    # They share a port here, so they take turns.
    with ExitStack() as turn:
        replica("shared", 0).start(turn)
        fingerprint = run(WEFTLS, "ca", "fingerprint", "--dir", "issuer")
        sample_talks(turn, "bank", fingerprint, "ca=weftls-ca.shared.svc:7443")
    with ExitStack() as turn:
        second = replica("shared", 1)
        second.start(turn)
        assert ca(second, "fingerprint") == fingerprint
        assert "ns/bank/sa/ledger" in ca(second, "list", "--json")

    print("-- a new intermediate in the Secret takes over only through a rotation")
    run(WEFTLS, "ca", "intermediate", "--dir", "root", "--name", "issuer-2", "--out", "issuer-2")
    run("kubectl", "delete", "secret", "-n", "shared", "issuer")
    run(*secret, "issuer", "--from-file=issuer-2", "--from-file=root.crl=root/ca.crl")
    install("shared", "replicas=3", "issuerSecret=issuer", "postgresSecret=postgres")
    with ExitStack() as turn:
        fails("would be a separate CA", lambda: replica("shared", 2).start(turn))
    for index in [0, 1]:
        with ExitStack() as turn:
            pod = replica("shared", index)
            pod.start(turn)
            assert "issuer-2" not in pod.exec("weftls", "inspect", "/data/ca/ca.crt")
            ca(pod, "rotate", "--to", "/issuer")
            assert "issuer-2" in pod.exec("weftls", "inspect", "/data/ca/ca.crt")
            assert "ns/bank/sa/ledger" in ca(pod, "list", "--json")

    print("-- a replica that was added meanwhile then joins, and stays ready without the database")
    added = replica("shared", 2)
    added.start(stack)
    assert "ns/bank/sa/ledger" in ca(added, "list", "--json")
    eventually("a good status", lambda: fetch(7060, "/_status"))
    run(*as_nobody, "pg_ctl", "stop", "-D", "postgres", "-m", "immediate")
    database.close()
    eventually("the fault", lambda: "weftls_ca_store_up 0" in fetch(7060, "/_metrics/prometheus"))
    fails("503", lambda: fetch(7060, "/_status"))
    added.await_readiness()


Path("hosts").write_text("127.0.0.1 kubernetes.default.svc\n")
with ExitStack() as everything:
    start_control_plane(everything)
    own_root()
    replicas_on_postgres(everything)
