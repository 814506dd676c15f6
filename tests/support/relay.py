"""A proxy in front of the real S3 server, which records requests and can alter responses."""

import http.client
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest


class ProxyHandler(BaseHTTPRequestHandler):
    """Forward a request, and respond with the result of `server.intercept(request, status, body)`."""

    def handle_proxy_request(self):
        request_body = self.rfile.read(int(self.headers.get("content-length", 0)))
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, request_body, dict(self.headers))
        response = upstream.getresponse()
        status, body = self.server.intercept(self, response.status, response.read())
        upstream.close()
        self.server.requests.append((self.command, self.path, status))
        self.send_response_only(status)
        for name, value in response.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header(
            "content-length", response.getheader("content-length", 0) if self.command == "HEAD" else len(body)
        )
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_proxy_request


@pytest.fixture
def relay(s3, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as server:
        server.upstream, server.requests = urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc, []
        server.intercept = lambda request, status, body: (status, body)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()
