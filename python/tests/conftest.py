import asyncio
import contextlib
import functools
import math
import select
import subprocess

import anyio
import httpcore
import httpcore2
import pytest
from deployment import ROOT, Gateway, Model, program, serving
from stitch_httpx import _io


class Clock:
    """A clock that moves only when it is told to, or when a timeout passes."""

    def __init__(self):
        self.now = 0.0
        self.silent = False  # The server has said all that it will, so a read that has a timeout is bound to reach it.


@pytest.fixture
def clock(monkeypatch):
    """Makes clients wait on a fake clock."""
    clock = Clock()

    async def sleep(_, seconds):
        clock.now += seconds

    for io in (_io.SyncIO, _io.AsyncIO):
        monkeypatch.setattr(io, "now", lambda _: clock.now)
        monkeypatch.setattr(io, "sleep", sleep)
    for core in (httpcore, httpcore2):
        stream = core._backends.sync.SyncStream
        monkeypatch.setattr(stream, "read", skipping_silence(clock, stream.read, core.ReadTimeout))
    monkeypatch.setattr(anyio, "fail_after", functools.partial(fail_after_skipping_silence, clock))
    return clock


def skipping_silence(clock, read, timed_out):
    def read_on_the_clock(stream, size, timeout=None):
        while timeout is not None:
            silent = clock.silent
            if select.select([stream._sock], [], [], 0 if silent else 0.005)[0]:
                break
            if silent:
                clock.now += timeout
                raise timed_out
        return read(stream, size, timeout)

    return read_on_the_clock


@contextlib.contextmanager
def fail_after_skipping_silence(clock, seconds, fail_after=anyio.fail_after):
    async def watch():
        while not clock.silent:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        for _ in range(20):  # Turns of the loop, in which it hands over what has arrived.
            await asyncio.sleep(0)
        clock.now += seconds
        scope.deadline = -math.inf

    with fail_after(None) as scope:
        watcher = seconds and asyncio.create_task(watch())
        try:
            yield scope
        finally:
            if watcher:
                watcher.cancel()


@pytest.fixture(scope="session")
def stitch(tmp_path_factory):
    """The command, built from this checkout."""
    path = tmp_path_factory.mktemp("bin") / "stitch"
    subprocess.run([program("go"), "build", "-ldflags=-s", "-o", path, "./cmd/stitch"], cwd=ROOT, check=True)
    return path


@pytest.fixture(scope="session")
def model():
    with Model() as model:
        yield model


@pytest.fixture(scope="session")
def relay(stitch, model):
    """One relay for all tests. A run with no reader outlasts any test, so only a stop can end it."""
    with serving(stitch, "relay", "--to", model.url, "--answers", "/api", "--abandon", "10m") as url:
        yield url


@pytest.fixture(scope="session")
def gateway(relay):
    with Gateway(relay) as gateway:
        yield gateway


@pytest.fixture
def run(model):
    run = model.new_run()
    yield run
    run.go_on.set()
