"""peer.py client|server PORT: mutual TLS on loopback, with the identity of that name."""

import hashlib  # noqa: F401  Loads libcrypto, and so the provider, before there is a libssl.
import socket
import ssl
import sys

role, address = sys.argv[1], ("127.0.0.1", int(sys.argv[2]))
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if role == "server" else ssl.PROTOCOL_TLS_CLIENT)
tls.load_cert_chain(f"{role}/tls.crt", f"{role}/tls.key")
tls.load_verify_locations(f"{role}/ca.crt")
tls.verify_mode = ssl.CERT_REQUIRED

if role == "client":
    with tls.wrap_socket(socket.create_connection(address), server_hostname="server") as stream:
        stream.send(b"hello")
        stream.recv(100)
else:
    listener = tls.wrap_socket(socket.create_server(address), server_side=True)
    while True:
        try:
            with listener.accept()[0] as stream:
                stream.send(stream.recv(100))
        except OSError as error:
            print(error)
