"""Sends some bytes, closes its side of TLS and of TCP, and prints the length of the answer."""

import socket
import ssl
import sys


def main() -> None:
    host, port = sys.argv[1].split(":")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations("client/ca.crt")
    context.load_cert_chain("client/tls.crt", "client/tls.key")
    wire = socket.create_connection((host, int(port)))
    # Python has no half-close for a TLS socket, so the records pass through buffers.
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = context.wrap_bio(incoming, outgoing, server_hostname=host)

    def flush() -> None:
        if outgoing.pending:
            wire.sendall(outgoing.read())

    def receive() -> None:
        flush()
        data = wire.recv(65536)
        if not data:
            sys.exit("the stream ended with no close_notify")
        incoming.write(data)

    while True:
        try:
            tls.do_handshake()
            break
        except ssl.SSLWantReadError:
            receive()

    tls.write(bytes(int(sys.argv[2])))
    try:
        tls.unwrap()
    except ssl.SSLWantReadError:
        flush()
    wire.shutdown(socket.SHUT_WR)

    length = 0
    while True:
        try:
            data = tls.read(65536)
        except ssl.SSLWantReadError:
            receive()
            continue
        except ssl.SSLZeroReturnError:
            break
        if not data:
            break
        length += len(data)
    print(length)


main()
