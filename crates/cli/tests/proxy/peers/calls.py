"""A gRPC service with every kind of call, and a client that checks each.

`calls.py serve NAME [FOLDER]` or `calls.py check ADDRESS [FOLDER]`, with TLS if FOLDER is given.
The client prints the names of the replicas that answered one channel, and whom they took it for.
"""

import sys
from collections.abc import Callable, Iterator
from queue import Queue

import grpc
from grpc_ends import connect, listen

PATIENCE = 50
# More than any flow-control window on the way.
LARGE = bytes(range(256)) * 8192


def serve(name: str, folder: str | None = None) -> None:
    def who(_request: bytes, context: grpc.ServicerContext) -> bytes:
        header = dict(context.invocation_metadata()).get("x-forwarded-client-cert", "")
        certified = context.auth_context().get("x509_common_name", [])
        return b" ".join([name.encode(), header.partition(";")[2].encode(), *certified])

    def repeat(request: bytes, _context: grpc.ServicerContext) -> Iterator[bytes]:
        yield from [request] * 3

    def join(requests: Iterator[bytes], _context: grpc.ServicerContext) -> bytes:
        return b"".join(requests)

    def echo(requests: Iterator[bytes], _context: grpc.ServicerContext) -> Iterator[bytes]:
        yield from requests

    def fail(request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        if request:
            yield request
        context.set_trailing_metadata([("detail-bin", b"\0\xff")])
        context.abort(grpc.StatusCode.NOT_FOUND, "no such order")

    def wait(request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        ended: Queue[None] = Queue()
        if context.add_callback(lambda: ended.put(None)):
            yield request
            ended.get()
        print("ended", request.decode(), flush=True)

    methods = {
        "Who": grpc.unary_unary_rpc_method_handler(who),
        "Repeat": grpc.unary_stream_rpc_method_handler(repeat),
        "Join": grpc.stream_unary_rpc_method_handler(join),
        "Echo": grpc.stream_stream_rpc_method_handler(echo),
        "Fail": grpc.unary_stream_rpc_method_handler(fail),
        "Wait": grpc.unary_stream_rpc_method_handler(wait),
    }
    listen("Calls", methods, folder)


def failure(call: Callable[[], object]) -> grpc.Call:
    try:
        call()
    except grpc.RpcError as error:
        return error
    raise AssertionError("the call succeeded")


def check(address: str, folder: str | None = None) -> None:
    channel = connect(address, folder)
    who = channel.unary_unary("/Calls/Who")
    answers = {" ".join(who(b"", PATIENCE).decode().split()) for _ in range(40)}
    assert list(channel.unary_stream("/Calls/Repeat")(LARGE, PATIENCE)) == [LARGE] * 3
    assert channel.stream_unary("/Calls/Join")(iter([b"a", LARGE]), PATIENCE) == b"a" + LARGE

    # Each message waits for the echo of the last, so neither direction can be buffered.
    outbox: Queue[bytes | None] = Queue()
    echoes = channel.stream_stream("/Calls/Echo")(iter(outbox.get, None), PATIENCE)
    for message in (b"one", LARGE, b"three"):
        outbox.put(message)
        assert next(echoes) == message
    outbox.put(None)
    assert list(echoes) == []

    # With no message before it, the status comes in the head.
    for message in (b"", b"first"):
        replies = channel.unary_stream("/Calls/Fail")(message, PATIENCE)
        assert not message or next(replies) == message
        error = failure(replies.__next__)
        assert (error.code(), error.details()) == (grpc.StatusCode.NOT_FOUND, "no such order"), error
        assert ("detail-bin", b"\0\xff") in error.trailing_metadata()

    wait = channel.unary_stream("/Calls/Wait")
    cancelled = wait(b"cancelled")
    assert next(cancelled) == b"cancelled" and cancelled.cancel()
    error = failure(lambda: list(wait(b"late", 0.3)))
    assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED, error

    print("answered by", ", ".join(sorted(answers)), flush=True)
    # The channel stays open, so that only the cancellation can have ended that call.
    sys.stdin.read()


{"serve": serve, "check": check}[sys.argv[1]](*sys.argv[2:])
