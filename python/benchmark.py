"""Times openai reading a marked stream over loopback, with resuming and without.

Run it in this directory: PYTHONPATH=src python benchmark.py
"""

import asyncio
import http.server
import json
import multiprocessing
import statistics
import time

import openai
from stitch_httpx import resuming

EVENTS, ROUNDS = 2000, 21
S = "0" * 32
CHUNK = {
    "id": "chatcmpl-1",
    "object": "chat.completion.chunk",
    "created": 1,
    "model": "m",
    "choices": [{"index": 0, "delta": {"content": " word"}, "finish_reason": None}],
}


class Relay(http.server.BaseHTTPRequestHandler):
    """Sends what a relay would. The model's name is the number of events in each HTTP chunk."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        batch = int(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"])
        data = [json.dumps(CHUNK)] * EVENTS + ["[DONE]"]
        events = [f"data: {text}\nid: {S}.{n}\n\n".encode() for n, text in enumerate(data, 1)]
        chunks = [b"".join(events[at : at + batch]) for at in range(0, len(events), batch)]
        self.send_response_only(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Location", f"?stitch_stream={S}")
        self.send_header("Stitch-Cursor", f"{S}.0")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""]))


def read_sync(url: str, batch: int, wrapped: bool) -> tuple[float, float]:
    plain = openai.DefaultHttpxClient()
    with openai.OpenAI(base_url=url, api_key="key", http_client=resuming(plain) if wrapped else plain) as client:
        stream = client.chat.completions.create(model=str(batch), messages=[], stream=True)
        wall, cpu = time.perf_counter(), time.process_time()
        assert len(list(stream)) == EVENTS
        return time.perf_counter() - wall, time.process_time() - cpu


def read_async(url: str, batch: int, wrapped: bool) -> tuple[float, float]:
    async def read() -> tuple[float, float]:
        plain = openai.DefaultAsyncHttpxClient()
        http_client = resuming(plain) if wrapped else plain
        async with openai.AsyncOpenAI(base_url=url, api_key="key", http_client=http_client) as client:
            stream = await client.chat.completions.create(model=str(batch), messages=[], stream=True)
            wall, cpu = time.perf_counter(), time.process_time()
            assert len([chunk async for chunk in stream]) == EVENTS
            return time.perf_counter() - wall, time.process_time() - cpu

    return asyncio.run(read())


def main() -> None:
    server = http.server.HTTPServer(("127.0.0.1", 0), Relay)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    for read in (read_sync, read_async):
        for batch in (1, 50):
            # The two take turns, so that other work on the machine slows both.
            rounds = [(read(url, batch, False), read(url, batch, True)) for _ in range(ROUNDS)]
            wall, cpu = (statistics.median(ours[i] / plain[i] for plain, ours in rounds) for i in (0, 1))
            alone = statistics.median(plain[1] for plain, _ in rounds) / EVENTS * 1e6
            print(f"{read.__name__}, {batch} a chunk: {alone:.0f} µs an event alone; wall x{wall:.2f}, CPU x{cpu:.2f}")


if __name__ == "__main__":
    main()
