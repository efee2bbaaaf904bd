"""Real SDKs against the real relay."""

import asyncio
import contextlib
import functools
import itertools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import openai
import pytest
from deployment import ROOT, Gateway, free_port, haproxy, listening, program, serving
from sdks import MODEL_SDKS, OTHER_SDKS, QUESTION, async_anthropic, sync_anthropic, sync_openai
from servers import PATIENCE, eventually
from stitch_httpx import PartialStreamError, resuming


def unwrapped(client):
    return client


def cut_everywhere(sdk, gateway, run, reset, step):
    """Cut later and later, until the answer ends before the cut."""
    with sdk(gateway.url, run.headers) as ask:
        gateway.cut(None)
        uncut = list(ask())
        assert "".join(uncut) == "Hé!"
        for at in itertools.count(0, step):
            gateway.cut(at, reset)
            run.starts = 0
            assert list(ask()) == uncut, at
            assert (run.starts, gateway.methods.count("POST")) == (1, 1), at
            assert "DELETE" not in gateway.methods, at
            if not gateway.cuts:
                assert at > 100
                return


@pytest.mark.parametrize("reset", [True, False], ids=["reset", "clean end"])
@pytest.mark.parametrize("sdk", MODEL_SDKS)
def test_a_cut_at_every_byte(sdk, reset, gateway, run):
    cut_everywhere(sdk, gateway, run, reset, step=1)


@pytest.mark.parametrize("reset", [True, False], ids=["reset", "clean end"])
@pytest.mark.parametrize("sdk", OTHER_SDKS)
def test_a_few_cuts(sdk, reset, gateway, run):
    cut_everywhere(sdk, gateway, run, reset, step=13)


@pytest.mark.parametrize("sdk", MODEL_SDKS + OTHER_SDKS)
def test_alone_an_sdk_takes_a_clean_cut_for_the_end(sdk, gateway, run):
    gateway.cut(0)
    with sdk(gateway.url, run.headers, unwrapped) as ask:
        assert list(ask()) == []


@pytest.mark.parametrize("sdk", MODEL_SDKS + OTHER_SDKS)
def test_a_run_that_dies_is_an_error(sdk, gateway, run):
    gateway.cut(20)
    run.dies = True
    pieces = []
    with sdk(gateway.url, run.headers) as ask, pytest.raises(PartialStreamError) as caught:
        pieces.extend(ask())
    assert ("".join(pieces), caught.value.reason, run.starts) == ("Hé", "gone", 1)
    assert caught.value.run


@pytest.fixture(scope="module")
def balancer(relay, tmp_path_factory):
    with haproxy(tmp_path_factory.mktemp("haproxy"), relay) as url, Gateway(url) as gateway:
        yield gateway


def ask_with_late_headers(sdk, url, run, wrap, is_late):
    run.holds = "headers"
    with ThreadPoolExecutor() as pool, sdk(url, run.headers, wrap) as ask:
        answer = pool.submit(lambda: "".join(ask()))
        eventually(lambda: is_late() or answer.done())
        run.go_on.set()
        return answer.result()


def test_without_relayed_late_headers_cost_a_second_run(balancer, run):
    assert ask_with_late_headers(sync_openai, balancer.url, run, resuming, lambda: run.starts > 1) == "Hé!"
    assert run.starts > 1


@pytest.mark.parametrize("sdk", [sync_openai, async_anthropic])
def test_late_headers_cost_one_run(sdk, balancer, run):
    balancer.cut(None)
    relayed = functools.partial(resuming, relayed=True)
    assert ask_with_late_headers(sdk, balancer.url, run, relayed, lambda: "GET" in balancer.methods) == "Hé!"
    assert (run.starts, balancer.methods[:3]) == (1, ["POST", "HEAD", "GET"])


def test_so_does_a_call_that_is_not_streamed(balancer, run):
    @contextlib.contextmanager
    def unstreamed(url, headers, wrap):
        http_client = wrap(openai.DefaultHttpxClient(), relayed=True)
        with openai.OpenAI(
            base_url=url + "/v1", api_key="key", default_headers=headers, http_client=http_client
        ) as sdk:
            yield lambda: sdk.chat.completions.create(**{**QUESTION, "stream": False}).choices[0].message.content

    balancer.cut(None)
    assert ask_with_late_headers(unstreamed, balancer.url, run, resuming, lambda: "GET" in balancer.methods) == "Hé!"
    assert (run.starts, balancer.methods[:3]) == (1, ["POST", "HEAD", "GET"])


def test_through_the_proxy_late_headers_cost_an_unchanged_sdk_one_run(stitch, balancer, run):
    balancer.cut(None)
    with serving(stitch, "proxy", "--to", balancer.url, "--relayed") as proxy:
        assert ask_with_late_headers(sync_openai, proxy, run, unwrapped, lambda: "GET" in balancer.methods) == "Hé!"
    assert (run.starts, balancer.methods[:3]) == (1, ["POST", "HEAD", "GET"])


PROGRAM = """
import asyncio, sys, time
import openai
from stitch_httpx import resuming

url, test, way = sys.argv[1:]
settings = dict(base_url=url + "/v1", api_key="key", default_headers={"X-Test": test})
pause = 600 if way.endswith("busy") else 0
question = dict(model="m", messages=[], stream=True)

async def main():
    client = openai.AsyncOpenAI(http_client=resuming(openai.DefaultAsyncHttpxClient(), relayed=True), **settings)
    async for chunk in await client.chat.completions.create(**question):
        print(flush=True)
        await asyncio.sleep(pause)

if way.startswith("async"):
    asyncio.run(main())
client = openai.OpenAI(http_client=resuming(openai.DefaultHttpxClient(), relayed=True), **settings)
stream = client.chat.completions.create(**question)
for chunk in stream:
    print(flush=True)
    time.sleep(pause)
"""


@pytest.mark.parametrize(
    ("way", "holds"), [("sync", "headers"), *[(way, "end") for way in ("sync", "sync, busy", "async", "async, busy")]]
)
def test_ctrl_c_stops_the_run(way, holds, relay, run):
    run.holds = holds
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, relay, run.headers["X-Test"], way],
        env={**os.environ, "PYTHONPATH": str(ROOT / "python" / "src")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell ignores the signal in a background job, and Python would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually(lambda: run.starts)
        if holds == "end":
            assert process.stdout.readline()
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=PATIENCE)[1].decode()
    assert errors.endswith("KeyboardInterrupt\n"), errors
    assert run.cancelled.wait(PATIENCE), errors


async def cancel_with_asyncio(read, ready):
    task = asyncio.create_task(read())
    await ready()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def cancel_with_anyio(read, ready):
    async with anyio.create_task_group() as group:
        group.start_soon(read)
        await ready()
        group.cancel_scope.cancel()


@pytest.mark.parametrize("holds", ["headers", "end"])
@pytest.mark.parametrize("cancel", [cancel_with_asyncio, cancel_with_anyio])
def test_a_cancelled_task_stops_the_run(cancel, holds, relay, run):
    run.holds = holds
    chunks = []

    async def main():
        http_client = resuming(openai.DefaultAsyncHttpxClient(), relayed=True)
        async with openai.AsyncOpenAI(base_url=relay + "/v1", api_key="key", http_client=http_client) as client:

            async def read():
                async for chunk in await client.chat.completions.create(extra_headers=run.headers, **QUESTION):
                    chunks.append(chunk)

            await cancel(read, lambda: asyncio.to_thread(eventually, lambda: chunks if holds == "end" else run.starts))
            assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
    assert run.cancelled.wait(PATIENCE)


def test_a_stop_through_an_outage_ends_the_upstreams_request(relay, run):
    run.holds = "end"
    failures = []
    http_client = resuming(openai.DefaultHttpxClient(), on_stop_failed=failures.append)
    with (
        Gateway(relay) as gateway,
        openai.OpenAI(base_url=gateway.url + "/v1", api_key="key", http_client=http_client) as sdk,
    ):
        with sdk.chat.completions.create(extra_headers=run.headers, **QUESTION) as stream:
            next(stream)
            gateway.down_until = time.monotonic() + 2
        assert run.cancelled.wait(PATIENCE)
    assert gateway.methods.count("DELETE") > 1
    assert not failures


def test_a_restart_of_the_relay_is_not_noticed(stitch, model, run, tmp_path):
    port, redis_port = free_port(), free_port()
    redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", redis_port, "--dir", tmp_path, "--save", ""]
    relay = [stitch, "relay", "--to", model.url, "--redis", f"redis://127.0.0.1:{redis_port}"]
    with (
        listening(redis_port, *redis),
        Gateway(f"http://127.0.0.1:{port}") as gateway,
        sync_anthropic(gateway.url, run.headers) as ask,
        ThreadPoolExecutor() as pool,
    ):
        gateway.cut(250, reset=True)
        with serving(*relay, port=port):
            pieces = ask()
            first = next(pieces)
        rest = pool.submit("".join, pieces)
        eventually(lambda: gateway.methods.count("GET") > 1 or rest.done())
        with serving(*relay, port=port):
            assert first + rest.result() == "Hé!"
    assert run.starts == 1
    assert gateway.methods.count("GET") > 1
