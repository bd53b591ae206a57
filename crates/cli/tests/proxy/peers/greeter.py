"""A gRPC service that greets its caller, and a client for it.

`greeter.py serve [FOLDER]` or `greeter.py call ADDRESS [FOLDER]`, with TLS if FOLDER is given.
"""

import sys

import grpc
from grpc_ends import connect, listen


def greet(request: bytes, context: grpc.ServicerContext) -> bytes:
    return b" ".join([request, *context.auth_context().get("x509_common_name", [])])


def serve(folder: str | None = None) -> None:
    methods = {"Greet": grpc.unary_unary_rpc_method_handler(greet)}
    listen("Greeter", methods, folder)


def call(address: str, folder: str | None = None) -> None:
    channel = connect(address, folder)
    print(channel.unary_unary("/Greeter/Greet")(b"hello", timeout=50).decode())


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
