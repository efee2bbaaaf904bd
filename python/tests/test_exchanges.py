"""Runs every exchange of the relay's wire over real sockets, with each kind of client."""

import asyncio
import json
import re
import secrets
import threading
import zlib
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import httpx2
import pytest
from servers import PATIENCE, Server, eventually
from stitch_httpx import PartialStreamError, resuming

FILES = sorted((Path(__file__).parents[2] / "testdata" / "exchanges").glob("*.json"))
assert FILES
EXCHANGES = [pytest.param(e, id=f"{f.stem}: {e['name']}") for f in FILES for e in json.loads(f.read_text("utf-8"))]
HEADERS = {"Authorization": "Bearer key", "Content-Type": "application/json"}


class Script:
    """The server's side of an exchange."""

    def __init__(self, exchange, clock):
        self.steps = [step for step in exchange["steps"] for _ in range(step.get("times", 1))]
        self.client = exchange.get("client", {})
        self.clock = clock
        self.ids = {"$S": secrets.token_hex(16), "$T": secrets.token_hex(16)}
        self.own_stream = self.fill(self.client.get("ownStream", ""))
        self.has_post = threading.Event()
        self.bodies, self.times = [], []

    def step(self, index):
        if index < len(self.steps):
            return self.steps[index]
        return self.steps[-1] if "repeat" in self.steps[-1] else {"answer": {"status": 400}}

    def fill(self, text):
        return re.sub(r"\$[ST]", lambda match: self.ids[match[0]], text)

    def answer(self, peer):
        index = len(self.bodies)
        step = self.step(index)
        self.bodies.append(peer.body)
        self.ids["$S"] = peer.headers.get("Stitch-Stream", self.ids["$S"])
        self.has_post.set()
        self.clock.now += step.get("delay", 0)
        answer = step["answer"]
        end = answer.get("end", "close")
        if "status" in answer:
            headers = {name: self.fill(value) for name, value in answer.get("header", {}).items()}
            body = self.fill(answer.get("body", "")).encode()
            if answer.get("gzip"):
                headers["Content-Encoding"] = "gzip"
                gzip = zlib.compressobj(wbits=31)
                body = gzip.compress(body) + gzip.flush(zlib.Z_FINISH if end == "close" else zlib.Z_SYNC_FLUSH)
            peer.start(answer["status"], headers)
            peer.write(body)
        # Only the latest request's thread may touch the clock: an earlier one can still be on its way here.
        if end == "silence" and index == len(self.times) - 1:
            self.clock.silent = True
        {"close": peer.end, "break": peer.reset, "silence": peer.wait_for_client}[end]()

    def check(self, requests):
        repeat = self.steps[-1].get("repeat")
        assert len(requests) > len(self.steps) if repeat else len(requests) == len(self.steps), requests
        for index, (method, path, headers) in enumerate(requests):
            step = self.step(index)
            want = step["request"]
            assert method == want["method"]
            assert headers["Authorization"] == "Bearer key"
            if method == "POST":
                assert path == "/run?q=1"
                chosen = self.own_stream or "[0-9a-f]{32}" if self.client.get("relayed") else ""
                assert re.fullmatch(chosen, headers.get("Stitch-Stream", ""))
                continue
            query = {"q": ["1"], "stitch_stream": [self.fill(want.get("stream", "$S"))]}
            query |= {f"stitch_{name}": [str(want[name])] for name in ("run", "after") if name in want}
            assert (urlsplit(path).path, parse_qs(urlsplit(path).query)) == ("/run", query)
            assert not (self.bodies[index] or headers["Stitch-Stream"] or headers["Content-Type"])
            if "wait" in step:
                assert step["wait"][0] <= round(self.times[index] - self.times[index - 1], 3) <= step["wait"][1]
        if repeat:
            assert repeat[0] <= self.clock.now - self.times[len(self.steps) - 1] <= repeat[1]


class Caller:
    """The caller's side of an exchange, and what it got."""

    def __init__(self, exchange, script):
        self.script, self.want = script, exchange["result"]
        client, self.failed_stops = script.client, []
        self.options = {
            "relayed": client.get("relayed", False),
            "stop_on_close": client.get("stops", True),
            "on_stop_failed": self.failed_stops.append,
        }
        own = {"Stitch-Stream": script.own_stream} if script.own_stream else {}
        self.post = {"content": b"{}", "headers": {**HEADERS, **own}}
        self.leave_after, self.leave_early = client.get("leaveAfter"), client.get("leaveBeforeHeaders")
        self.status, self.body, self.error, self.left = None, b"", None, False

    def note_time(self, _):
        self.script.times.append(self.script.clock.now)
        self.script.clock.silent = False

    def take(self, chunk):
        self.body += chunk
        have = len(self.body) if "body" in self.want else self.body.count(b"\n\n")
        self.left = self.leave_after is not None and have >= self.leave_after
        return self.left

    def run_sync(self, lib, url):
        def press_ctrl_c(event, info):
            if self.leave_early and not self.left and event == "http11.receive_response_headers.started":
                assert self.script.has_post.wait(PATIENCE)
                self.left = True
                raise KeyboardInterrupt

        client = lib.Client(verify=False, timeout=None, event_hooks={"request": [self.note_time]})
        with resuming(client, **self.options):
            try:
                with client.stream("POST", url, extensions={"trace": press_ctrl_c}, **self.post) as response:
                    self.status = response.status_code
                    any(self.take(chunk) for chunk in response.iter_bytes())
            except KeyboardInterrupt:
                assert self.left
            except lib.TransportError as error:
                self.error = error
            assert_idle(client)

    def run_async(self, lib, url):
        async def note_time(request):
            self.note_time(request)

        async def read(client):
            async with client.stream("POST", url, **self.post) as response:
                self.status = response.status_code
                async for chunk in response.aiter_bytes():
                    if self.take(chunk):
                        break

        async def main():
            client = lib.AsyncClient(verify=False, timeout=None, event_hooks={"request": [note_time]})
            async with resuming(client, **self.options):
                task = asyncio.create_task(read(client))
                if self.leave_early:
                    assert await asyncio.to_thread(self.script.has_post.wait, PATIENCE)
                    task.cancel()
                try:
                    await task
                except asyncio.CancelledError:
                    self.left = True
                except lib.TransportError as error:
                    self.error = error
                assert_idle(client)

        asyncio.run(main())

    def check(self):
        want = self.want
        if isinstance(self.error, PartialStreamError):
            end = {"gone": "partial"}.get(self.error.reason, self.error.reason)
            assert self.error.status == want.get("refusal", self.error.status)
        else:
            end = "failed" if self.error else "left" if self.left else "complete"
        assert end == want["end"], repr(self.error)
        assert len(self.failed_stops) == ("stop" in want)
        assert self.status == (None if end == "failed" or self.leave_early else want.get("status", 200))
        if "body" in want:
            assert self.body == want["body"].encode()
        if "events" in want:
            *blocks, tail = self.body.decode().split("\n\n")
            assert not re.search("^(data|event|id)", tail, re.MULTILINE), "half an event"
            data = [re.findall("^data: (.*)", block, re.MULTILINE) for block in blocks]
            assert ["\n".join(lines) for lines in data if lines] == [self.script.fill(e) for e in want["events"]]
            text = [line for line in self.body.decode().split("\n") if not re.match("$|(data|event|id|retry)?:", line)]
            assert text == want.get("text", [])


def assert_idle(client):
    assert all(connection.is_idle() or connection.is_closed() for connection in client._transport._pool.connections)


@pytest.mark.parametrize("run", [Caller.run_sync, Caller.run_async], ids=["sync", "async"])
@pytest.mark.parametrize("lib", [httpx, httpx2], ids=["httpx", "httpx2"])
@pytest.mark.parametrize("exchange", EXCHANGES)
def test_exchange(exchange, lib, run, clock):
    script = Script(exchange, clock)
    caller = Caller(exchange, script)
    with Server(script.answer) as server:
        run(caller, lib, server.url + "/run?q=1")
        eventually(lambda: not any(peer.open for peer in server.connections))
    caller.check()
    script.check(server.requests)
