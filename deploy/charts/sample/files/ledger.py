"""Answers each request with the identity of its caller, which the sidecar has verified."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Ledger(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = f"ledger was called by {self.headers['X-Forwarded-Client-Cert']}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", 8080), Ledger).serve_forever()
