"""Compares the CPU time of reading a relay's stream through resuming with that of plain httpx.

The server is another process, and is not counted. Run it in this directory: PYTHONPATH=src python benchmark.py
"""

import asyncio
import functools
import http.server
import multiprocessing
import statistics
import time
from typing import NamedTuple

import httpx
from stitch_httpx import resuming

ROUNDS = 11
S = "0" * 32


class Case(NamedTuple):
    name: str
    events: int
    batch: int
    bare: bool = False  # With no ids, each event must be counted.


CASES = [Case("in bulk", 200_000, 256), Case("in bulk, bare", 200_000, 256, True), Case("one event a chunk", 3000, 1)]


@functools.cache
def body(case: Case) -> bytes:
    """Return events of about 120 bytes, in HTTP's chunks."""
    events = [
        f"data: {'x' * 112}\n\n" if case.bare else f"data: {'x' * 68}\nid: {S}.{n + 1}\n\n" for n in range(case.events)
    ]
    chunks = ["".join(events[at : at + case.batch]) for at in range(0, case.events, case.batch)]
    return "".join(f"{len(chunk):x}\r\n{chunk}\r\n" for chunk in [*chunks, f":end {S}.{case.events}\n", ""]).encode()


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.send_response_only(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Location", f"?stitch_stream={S}")
        self.send_header("Stitch-Cursor", f"{S}.0")
        self.send_header("Stitch-Heartbeat", "10")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body(CASES[int(self.path[1:])]))


def read_sync(url: str, wrapped: bool) -> float:
    plain = httpx.Client(verify=False, timeout=60)
    with resuming(plain) if wrapped else plain as client:
        start = time.process_time()
        with client.stream("GET", url) as response:
            for _ in response.iter_bytes():
                pass
        return time.process_time() - start


def read_async(url: str, wrapped: bool) -> float:
    async def read() -> float:
        plain = httpx.AsyncClient(verify=False, timeout=60)
        async with resuming(plain) if wrapped else plain as client:
            start = time.process_time()
            async with client.stream("GET", url) as response:
                async for _ in response.aiter_bytes():
                    pass
            return time.process_time() - start

    return asyncio.run(read())


def main() -> None:
    server = http.server.HTTPServer(("127.0.0.1", 0), Relay)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    for read in (read_sync, read_async):
        for index, case in enumerate(CASES):
            url = f"http://127.0.0.1:{server.server_port}/{index}"
            # The two take turns, so that other work on the machine slows both.
            pairs = [(read(url, False), read(url, True)) for _ in range(ROUNDS)]
            ratio = statistics.median(ours / plain for plain, ours in pairs)
            alone = statistics.median(plain for plain, _ in pairs) / case.events * 1e6
            print(f"{read.__name__}, {case.name}: httpx takes {alone:.2f} µs an event; CPU x{ratio:.2f}")


if __name__ == "__main__":
    main()
