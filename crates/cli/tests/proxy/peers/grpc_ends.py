"""Both ends of a gRPC connection, with mutual TLS if a folder of credentials is given."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def read(folder: str) -> list[bytes]:
    return [Path(folder, name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt")]


def listen(service: str, methods: dict[str, grpc.RpcMethodHandler], folder: str | None) -> None:
    handler = grpc.method_handlers_generic_handler(service, methods)
    server = grpc.server(ThreadPoolExecutor(8), [handler])
    if folder is None:
        port = server.add_insecure_port("127.0.0.1:0")
    else:
        roots, key, chain = read(folder)
        credentials = grpc.ssl_server_credentials([(key, chain)], roots, require_client_auth=True)
        port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    print(f"listening 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


def connect(address: str, folder: str | None) -> grpc.Channel:
    options = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
    if folder is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*read(folder)), options)
