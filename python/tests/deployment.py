"""What stands around a real relay: a model behind it, a gateway in front, and their processes."""

import contextlib
import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from servers import PATIENCE, Server, eventually

ROOT = Path(__file__).parents[2]


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def chunk(content, **more):
    return f"data: {encode({'choices': [{'index': 0, 'delta': {'content': content}, **more}]})}\n\n"


def event(name, **fields):
    return f"event: {name}\ndata: {encode({'type': name, **fields})}\n\n"


def line(content, done):
    return encode({"message": {"role": "assistant", "content": content}, "done": done}) + "\n"


# Each says "Hé!" in two writes. They are short, since some are cut at every byte.
ANSWERS = {
    "/v1/chat/completions": ("text/event-stream", chunk("Hé"), chunk("!", finish_reason="stop") + "data: [DONE]\n\n"),
    "/v1/messages": (
        "text/event-stream",
        event("message_start") + event("content_block_delta", delta={"text": "Hé"}),
        event("content_block_delta", delta={"text": "!"}) + event("message_stop"),
    ),
    "/events": ("text/event-stream", "data: Hé\n\n", "data: !\n\n"),
    "/api/chat": ("application/x-ndjson", line("Hé", False), line("!", True)),
}
COMPLETION = ("application/json", '{"choices":[{"index":0,"finish_reason":"stop",', '"message":{"content":"Hé!"}}]}')


class Run:
    """How the model is to answer the requests that have these headers, and what it saw of them."""

    def __init__(self):
        self.headers = {"X-Test": secrets.token_hex(8)}
        self.holds = None  # Until go_on, it holds back its "headers" or its "end".
        self.dies = False
        self.go_on, self.cancelled = threading.Event(), threading.Event()
        self.starts = 0


class Model(Server):
    def __init__(self):
        super().__init__(self.generate)
        self.runs = {}

    def new_run(self):
        run = Run()
        self.runs[run.headers["X-Test"]] = run
        return run

    def generate(self, peer):
        run = self.runs.get(peer.headers["X-Test"], Run())
        run.starts += 1
        media_type, first, second = ANSWERS[peer.path] if b'"stream":false' not in peer.body else COMPLETION
        if run.holds == "headers" and not self.hold(peer, run):
            return
        peer.start(200, {"Content-Type": media_type})
        peer.write(first.encode())
        if run.holds == "end" and not self.hold(peer, run):
            return
        if run.dies:
            peer.close_connection = True
            return
        peer.write(second.encode())
        peer.end()

    def hold(self, peer, run):
        while not run.go_on.is_set():
            if peer.wait_for_client(0.02):
                run.cancelled.set()
                return False
        return True


class Gateway(Server):
    """Passes requests on. It cuts the answer to a POST after `at` bytes of its body, with a reset or a clean end."""

    def __init__(self, upstream):
        super().__init__(self.forward)
        self.upstream = urlsplit(upstream).netloc
        self.down_until = 0  # Until this time, it answers 502.
        self.cut(None)

    def cut(self, at, reset=False):
        self.at, self.resets, self.cuts = at, reset, 0
        self.requests.clear()

    def forward(self, peer):
        if time.monotonic() < self.down_until:
            peer.reply(502)
            return
        at = self.at if peer.command == "POST" else None
        with contextlib.closing(http.client.HTTPConnection(self.upstream)) as upstream:
            try:
                upstream.request(peer.command, peer.path, peer.body, dict(peer.headers))
            except ConnectionRefusedError:
                peer.reply(502)
                return
            response = upstream.getresponse()
            framing = ("transfer-encoding", "content-length")
            peer.start(response.status, [pair for pair in response.getheaders() if pair[0].lower() not in framing])
            sent = 0
            try:
                while sent != at and (data := response.read1(-1 if at is None else at - sent)):
                    self.cuts += sent + len(data) == at
                    peer.write(data)
                    sent += len(data)
            except http.client.IncompleteRead:
                peer.close_connection = True
                return
            self.cuts += at == 0
            peer.reset() if sent == at and self.resets else peer.end()


def program(name):
    path = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def listening(port, *command):
    """Run a command for as long as the block lasts, which starts once the port is open."""

    def is_open():
        assert process.poll() is None, f"{command[0]} has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen([str(argument) for argument in command])
    try:
        eventually(is_open)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait(2 * PATIENCE)


def serving(stitch, *arguments, port=None):
    port = port or free_port()
    return listening(port, stitch, *arguments, "--listen", port)


def haproxy(directory, upstream):
    """A balancer that answers 504 when headers take more than a second."""
    port, config = free_port(), directory / "haproxy.cfg"
    config.write_text(f"""\
global
  maxconn 100
listen relay
  mode http
  bind 127.0.0.1:{port}
  timeout connect 10s
  timeout client 60s
  timeout server 1s
  server relay {urlsplit(upstream).netloc}
""")
    return listening(port, program("haproxy"), "-db", "-f", config)
