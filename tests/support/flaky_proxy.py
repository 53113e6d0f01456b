"""An HTTP proxy to put in front of an S3 server, which spoils some requests and counts them all."""

import http.client
import random
import socket
import struct
import threading
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

# A "reset" request never reaches the server. The others do, and their replies are late or lost.
FAULTS = ("reset", "delay", "drop")
# These are errors that S3 documents, and that the proxy gives in the server's place.
ERRORS = {"RequestTimeout": 400, "ExpiredToken": 400, "AccessDenied": 403}
ERRORS |= {"ConditionalRequestConflict": 409, "InternalError": 500, "SlowDown": 503}


class FlakyProxy(ThreadingHTTPServer):
    """A context manager. Give its `url` to clients as AWS_ENDPOINT_URL.

    A seeded `share` of requests meets one of `faults`. While `outage` is set, every request is reset.
    `requests` counts by kind (GET, HEAD, LIST, PUT, POST, DELETE), and `injected` counts by fault.
    """

    request_queue_size = 256

    def __init__(self, upstream, *, bind="127.0.0.1", port=0, share=0.0, seed=0, faults=FAULTS, delay=2.0):
        super().__init__((bind, port), _Handler)
        self.upstream, self.url = urlsplit(upstream).netloc, f"http://{bind}:{self.server_address[1]}"
        self.share, self.faults, self.delay, self.outage = share, faults, delay, False
        self.requests, self.injected = Counter(), Counter()
        self.closed = threading.Event()
        self._random, self._lock, self._planned = random.Random(seed), threading.Lock(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def plan(self, fault, kind, path=""):
        """The next request of this kind whose path holds `path` meets this one of FAULTS or ERRORS."""
        self._planned.append((fault, kind, path))

    def fault_for(self, kind, path):
        with self._lock:
            self.requests[kind] += 1
            if self.outage or self.closed.is_set():
                return "reset"
            fault = self._random.choice(self.faults) if self._random.random() < self.share else None
            if planned := [each for each in self._planned if each[1] == kind and each[2] in path]:
                self._planned.remove(planned[0])
                fault = planned[0][0]
            self.injected.update([fault] if fault else [])
            return fault


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, http.client.HTTPException):  # The client has given up, or the server is gone.
            super().handle()

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault_for("LIST" if "list-type=" in self.path else self.command, self.path)
        if fault == "reset":
            return self.reset()
        if fault in ERRORS:
            text = f"<Error><Code>{fault}</Code><Message>{fault}</Message></Error>".encode()
            return self.reply(ERRORS[fault], [], text)
        with closing(http.client.HTTPConnection(self.server.upstream, timeout=60)) as upstream:
            # The signature covers the Host header, so that goes on unchanged too.
            upstream.request(self.command, self.path, body or None, dict(self.headers))
            answer = upstream.getresponse()
            content = answer.read()
        if fault == "drop":
            return self.reset()
        if fault == "delay":
            self.server.closed.wait(self.server.delay)
        self.reply(answer.status, answer.getheaders(), content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if not any(name.lower() == "content-length" for name, _ in headers):
            self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.connection.close()  # The socket closes, with a reset, once the handler's streams have.
