"""Echoes 1 GiB through `weftls client --quic` and `weftls server --quic`.

It needs a release build to be quick, which is why it is not among the cargo tests.
"""

import hashlib
import json
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

WEFTLS: Path = Path(sys.argv[1]).resolve()
MEBIBYTE: int = 1 << 20
BLOCKS: int = 1024


def start(stack: ExitStack, folder: str, role: str, target: str, *flags: str) -> str:
    """Starts a proxy, and returns the address that it listens on."""
    subprocess.run(
        [WEFTLS, "ca", "issue", "--dir", "ca", "--name", role, "--out", role],
        cwd=folder, check=True, capture_output=True,
    )
    identity = f"--cert {role}/tls.crt --key {role}/tls.key --cacert {role}/ca.crt"
    line = f"{role} --quic --listen 127.0.0.1:0 --target {target} --log-format json {identity}"
    process = subprocess.Popen([WEFTLS, *line.split(), *flags], cwd=folder, stderr=subprocess.PIPE)
    stack.enter_context(process)
    stack.callback(process.kill)
    assert process.stderr is not None
    for entry in map(json.loads, process.stderr):
        if entry["message"] == "listening":
            return str(entry["listen"])
    sys.exit(f"the {role} did not start")


def echo(listener: socket.socket) -> None:
    with listener.accept()[0] as stream:
        while data := stream.recv(MEBIBYTE):
            stream.sendall(data)


def send(stream: socket.socket, digests: list[bytes]) -> None:
    # Each block starts at another place in the noise, so none can stand in for another.
    noise = memoryview(random.Random(1).randbytes(MEBIBYTE + BLOCKS))
    digest = hashlib.sha256()
    for offset in range(BLOCKS):
        block = noise[offset : offset + MEBIBYTE]
        digest.update(block)
        stream.sendall(block)
    digests.append(digest.digest())
    stream.shutdown(socket.SHUT_WR)


def main() -> None:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        subprocess.run([WEFTLS, "ca", "init", "--dir", "ca"], cwd=folder, check=True, capture_output=True)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=echo, args=[listener], daemon=True).start()
        backend = f"127.0.0.1:{listener.getsockname()[1]}"
        server = start(stack, folder, "server", backend, "--allow-cn", "client")
        host, port = start(stack, folder, "client", server, "--override-server-name", "server").split(":")

        stream = stack.enter_context(socket.create_connection((host, int(port)), timeout=60))
        sent: list[bytes] = []
        started = time.monotonic()
        threading.Thread(target=send, args=[stream, sent], daemon=True).start()
        digest, length = hashlib.sha256(), 0
        while data := stream.recv(MEBIBYTE):
            digest.update(data)
            length += len(data)
        assert (length, [digest.digest()]) == (BLOCKS * MEBIBYTE, sent), f"{length} bytes came back"
        print(f"1 GiB went each way intact in {time.monotonic() - started:.1f} s")


main()
