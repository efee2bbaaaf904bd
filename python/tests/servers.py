"""HTTP servers on loopback, whose answers a test writes byte by byte."""

import contextlib
import http.server
import select
import socket
import struct
import threading
import time

# No test waits this long unless it is about to fail.
PATIENCE = 60


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)


class Peer(http.server.BaseHTTPRequestHandler):
    """One connection to a Server."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers))
        self.server.answer(self)

    do_GET = do_HEAD = do_POST = do_DELETE = serve

    def handle(self):
        self.server.connections.append(self)
        self.open = True
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.open = False

    def start(self, status, headers=()):
        headers = dict(headers)
        self.has_body = status != 204 and self.command != "HEAD"
        self.chunked = self.has_body and "Content-Length" not in headers
        if self.chunked:
            headers["Transfer-Encoding"] = "chunked"
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def write(self, data):
        if data and self.has_body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if self.chunked else data)

    def end(self):
        if self.chunked:
            self.wfile.write(b"0\r\n\r\n")

    def reply(self, status, headers=(), body=b""):
        self.start(status, headers)
        self.write(body)
        self.end()

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True

    def hang_up(self):
        self.close_connection = True

    def wait_for_client(self, seconds=PATIENCE):
        """Say nothing, and report whether the client left."""
        left = bool(select.select([self.connection], [], [], seconds)[0])
        self.close_connection |= left
        return left


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Peer)
        self.answer, self.requests, self.connections = answer, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()

    @property
    def methods(self):
        return [method for method, _, _ in self.requests]

    def shutdown_request(self, request):
        request.close()  # The default shuts it down first, which would turn a reset into a clean close.

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
