import contextvars
import subprocess
import time

import pytest
from deployment import ROOT, Gateway, Model, program, serving
from stitch_httpx import _io


class Clock:
    """A clock that moves only when it is told to."""

    current = contextvars.ContextVar("clock")

    def __init__(self):
        self.now = 0.0
        Clock.current.set(self)

    def with_real_time(self):
        return self.now + time.monotonic()


@pytest.fixture
def new_clock(monkeypatch):
    """Makes clients sleep on a fake clock. Each thread calls the result to get one of its own."""

    async def sleep(_, seconds):
        Clock.current.get().now += seconds

    for io in (_io.SyncIO, _io.AsyncIO):
        monkeypatch.setattr(io, "now", lambda _: Clock.current.get().now)
        monkeypatch.setattr(io, "sleep", sleep)
    return Clock


@pytest.fixture
def clock(new_clock):
    return new_clock()


@pytest.fixture(scope="session")
def stitch(tmp_path_factory):
    """The command, built from this checkout."""
    path = tmp_path_factory.mktemp("bin") / "stitch"
    subprocess.run([program("go"), "build", "-o", path, "./cmd/stitch"], cwd=ROOT, check=True)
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
