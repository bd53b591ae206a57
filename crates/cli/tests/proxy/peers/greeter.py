"""A gRPC service that greets its caller, and a client for it.

`greeter.py serve [FOLDER]` or `greeter.py call ADDRESS [FOLDER]`, with TLS if FOLDER is given.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def read(folder: str) -> list[bytes]:
    return [Path(folder, name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt")]


def greet(request: bytes, context: grpc.ServicerContext) -> bytes:
    return b" ".join([request, *context.auth_context().get("x509_common_name", [])])


def serve(folder: str | None = None) -> None:
    methods = {"Greet": grpc.unary_unary_rpc_method_handler(greet)}
    handler = grpc.method_handlers_generic_handler("Greeter", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    if folder is None:
        port = server.add_insecure_port("127.0.0.1:0")
    else:
        roots, key, chain = read(folder)
        credentials = grpc.ssl_server_credentials([(key, chain)], roots, require_client_auth=True)
        port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    print(f"listening 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


def call(address: str, folder: str | None = None) -> None:
    options = [("grpc.enable_http_proxy", 0)]
    if folder is None:
        channel = grpc.insecure_channel(address, options)
    else:
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(*read(folder)), options)
    print(channel.unary_unary("/Greeter/Greet")(b"hello", timeout=50).decode())


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
