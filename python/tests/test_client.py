"""What the exchanges leave to each language: the client's own settings, limits, logs and resources."""

import asyncio
import email.utils
import gc
import itertools
import logging
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import anthropic
import httpx
import httpx2
import pytest
from deployment import free_port
from servers import PATIENCE, Peer, Server, eventually
from stitch_httpx import FailedStop, PartialStreamError, _io, _location, _readers, _wire, resuming

S = "0123456789abcdef" * 2
A, B, END = b"data: a\n\n", b"data: b\n\n", f":end {S}.2\n".encode()


@pytest.fixture(params=[httpx, httpx2], ids=["httpx", "httpx2"])
def lib(request):
    return request.param


@pytest.fixture
def client(lib):
    with resuming(lib.Client(verify=False, timeout=PATIENCE)) as client:
        yield client


def marked(count, stream=S):
    return {
        "Content-Type": "text/event-stream",
        "Content-Location": f"?stitch_stream={stream}",
        "Stitch-Cursor": f"{stream}.{count}",
        "Stitch-Run": "run1",
    }


def in_turn(*answers):
    """A server that gives these answers: each the arguments of a reply, or a function."""
    answers = list(answers)

    def answer(peer):
        turn = answers.pop(0)
        turn(peer) if callable(turn) else peer.reply(*turn)

    return Server(answer)


FIRST, REST = (200, marked(0), A), (200, marked(1), B + END)


def stalls(peer):
    peer.start(200, marked(0))
    peer.write(A)
    peer.wait_for_client()


@pytest.mark.parametrize(("given", "name"), [(None, "NoneType"), (httpx.Client, "the class Client"), (httpx, "module")])
def test_what_is_no_client_is_named(given, name):
    with pytest.raises(TypeError, match=f"not {name}$"):
        resuming(given)


def test_bad_options_are_refused(client):
    for seconds in (-1, float("nan")):
        with pytest.raises(ValueError, match="max_outage"):
            resuming(client, max_outage=seconds)
    with pytest.raises(TypeError, match="on_reconnect"):
        resuming(client, on_reconnect=asyncio.sleep)


def test_a_second_call_replaces_the_options(client, clock):
    first, second = [], []
    assert resuming(resuming(client, relayed=True, on_reconnect=first.append), on_reconnect=second.append) is client
    with in_turn(FIRST, (503, {"Retry-After": "2"}), REST) as server:
        assert client.post(server.url).content == A + B + END
    assert "Stitch-Stream" not in server.requests[0][2]
    assert (first, [(r.run, r.attempts, r.outage) for r in second]) == ([], [("run1", 2, 2)])


def test_the_response_is_like_any_other(client):
    headers = {"Content-Type": "text/plain; charset=latin-1", "Stitch-Offset": f"{S}.0", "Stitch-Length": "2"}
    rest = {**headers, "Stitch-Offset": f"{S}.1"}
    with in_turn((200, {**headers, "Content-Length": "1"}, b"\xe9"), (200, rest, b"!")) as server:
        request = client.build_request("POST", server.url + "/?a=b%20c&d", content=b"?")
        response = client.send(request)
    assert (response.text, response.headers["Content-Length"], response.http_version) == ("é!", "2", "HTTP/1.1")
    assert response.request is request
    assert response.elapsed.total_seconds() > 0
    assert server.requests[1][1] == f"/?a=b%20c&d&stitch_stream={S}&stitch_after=1"


def test_the_callers_own_head_is_untouched(client):
    with in_turn(FIRST) as server:
        assert client.head(server.url).content == b""
    assert server.methods == ["HEAD"]


def test_a_request_keeps_its_timeouts_for_another_send(client):
    with in_turn((200, {**marked(0), "Stitch-Heartbeat": "10"}, A + B + END)) as server:
        assert client.post(server.url).request.extensions["timeout"]["read"] == PATIENCE


def test_whole_answers_share_a_connection(client):
    with in_turn((200, marked(0), A + B + END), FIRST, (204, marked(1)), (200,)) as server:
        for _ in range(3):
            client.post(server.url)
    assert len(server.connections) == 1


def test_the_error_is_the_librarys_too_and_can_be_pickled(client, lib):
    with in_turn(FIRST, (401,)) as server, pytest.raises(lib.TransportError) as caught:
        client.post(server.url)
    assert caught.value.request.method == "POST"
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, PartialStreamError)
        assert isinstance(error, lib.TransportError)
        assert (error.reason, error.status, error.run) == ("refused", 401, "run1")
        assert str(error) == "the stream is partial: a resume was refused (status 401)"


def test_resumes_take_the_environments_proxy(lib, monkeypatch):
    with in_turn(FIRST, REST) as proxy, in_turn() as origin:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        with resuming(lib.Client(verify=False)) as client:
            assert client.post(origin.url).content == A + B + END
    assert (proxy.methods, origin.methods) == (["POST", "GET"], [])


def test_resumes_get_a_fresh_token_and_new_cookies(client):
    tokens = iter(["old", "new"])

    def sign(request):
        request.headers["Authorization"] = next(tokens)
        return request

    client.cookies.set("user", "u")
    with in_turn((200, {**marked(0), "Set-Cookie": "instance=2"}, A), REST) as server:
        client.post(server.url, auth=sign)
    headers = server.requests[1][2]
    assert (headers["Authorization"], set(headers["Cookie"].split("; "))) == ("new", {"user=u", "instance=2"})


def test_a_cookie_set_by_hand_stays(client):
    client.cookies.set("user", "another")
    with in_turn(FIRST, REST) as server:
        client.post(server.url, headers={"Cookie": "user=mine"})
    assert server.requests[1][2]["Cookie"] == "user=mine"


def test_credentials_do_not_follow_a_redirect_to_another_origin(client):
    client.auth = ("user", "password")
    with in_turn(FIRST, REST) as other, in_turn((307, {"Location": other.url})) as server:
        response = client.post(server.url, follow_redirects=True)
    assert (response.content, len(response.history)) == (A + B + END, 1)
    assert [headers["Authorization"] for _, _, headers in other.requests] == [None, None]


def test_a_redirect_of_a_resume_is_a_refusal(client):
    with in_turn(FIRST, (302, {"Location": "/login"})) as server, pytest.raises(PartialStreamError, match="302"):
        client.post(server.url, follow_redirects=True)


def test_a_hook_that_raises_for_a_status_hides_no_outage(client, clock):
    client.event_hooks["response"] = [lambda response: response.raise_for_status()]
    with in_turn(FIRST, (503,), REST) as server:
        assert client.post(server.url).content == A + B + END


def test_retry_after_may_be_a_date(client, clock):
    later = email.utils.formatdate(time.time() + 200, usegmt=True)
    with in_turn(FIRST, (503, {"Retry-After": later}), (503, {"Retry-After": "soon"}), REST) as server:
        client.post(server.url)
    assert 100 < clock.now < 201


def test_a_wait_beyond_max_outage_is_not_begun(client, clock):
    resuming(client, max_outage=60)
    with in_turn(FIRST, (429, {"Retry-After": "61"})) as server, pytest.raises(PartialStreamError) as caught:
        client.post(server.url)
    assert (caught.value.reason, caught.value.status, clock.now) == ("exhausted", 429, 0)


def test_a_slow_caller_uses_up_no_outage(client, clock):
    with in_turn(FIRST, (503,), REST) as server, client.stream("POST", server.url) as response:
        chunks = response.iter_bytes()
        assert next(chunks) == A
        clock.now += 1000
        assert b"".join(chunks) == B + END


def test_a_connection_that_ends_in_half_an_event_is_no_progress(client, clock):
    def answer(peer):
        peer.reply(200, marked(0), b":\ndata: ha")

    with Server(answer) as server, client.stream("POST", server.url) as response, pytest.raises(PartialStreamError):
        for _ in response.iter_bytes():
            clock.now += 10
            assert clock.now < 400


def test_a_connection_that_lasts_is_progress(client, clock):
    def lasts(peer):
        peer.reply(200, marked(1), b":\n")

    with in_turn(FIRST, *[lasts] * 40, REST) as server, client.stream("POST", server.url) as response:
        for _ in response.iter_bytes():
            clock.now += 10
    assert server.methods.count("GET") == 41


def test_with_no_heartbeats_the_callers_timeout_holds(client, lib):
    with in_turn(stalls, (204,)) as server, pytest.raises(lib.ReadTimeout):
        client.post(server.url, timeout=lib.Timeout(PATIENCE, read=1))
    assert server.methods == ["POST", "DELETE"]


def waiting_relay(first):
    """A relay whose run never has headers."""

    def answer(peer):
        if peer.command == "POST":
            first(peer)
        else:
            stream = peer.server.requests[0][2]["Stitch-Stream"]
            peer.reply(204 if peer.command == "DELETE" else 202, {"Stitch-Cursor": f"{stream}.0"})

    return Server(answer)


def test_the_callers_timeout_holds_before_the_headers(client, lib):
    with waiting_relay(lambda peer: peer.wait_for_client()) as server, pytest.raises(lib.ReadTimeout):
        resuming(client, relayed=True).post(server.url, timeout=lib.Timeout(PATIENCE, read=0.1))
    assert server.methods[-2:] == ["HEAD", "DELETE"]


def test_it_also_holds_after_a_504_that_took_the_pools_last_connection(lib, clock):
    client = resuming(lib.Client(verify=False, timeout=20, limits=lib.Limits(max_connections=1)), relayed=True)
    with client, waiting_relay(lambda peer: peer.reply(504, {}, b"late")) as server, pytest.raises(lib.ReadTimeout):
        client.post(server.url)
    assert server.methods[-3:] == ["GET", "HEAD", "DELETE"]
    assert 20 < clock.now < 21


def test_a_post_that_never_connected_is_not_asked_about(lib):
    def refuse(request):
        methods.append(request.method)
        raise lib.ConnectError("refused")

    methods = []
    with pytest.raises(lib.ConnectError):
        resuming(lib.Client(transport=lib.MockTransport(refuse)), relayed=True).post("http://127.0.0.1")
    assert methods == ["POST"]


def test_nothing_is_read_ahead_of_the_caller(lib):
    def endless():
        while True:
            made.append(A)
            yield A

    made = []
    transport = lib.MockTransport(lambda _: lib.Response(200, headers=marked(0), content=endless()))
    client = resuming(lib.Client(transport=transport), stop_on_close=False)
    with client.stream("POST", "http://127.0.0.1") as response:
        chunks = response.iter_bytes()
        assert [next(chunks) for _ in range(3)] == made


@pytest.mark.parametrize("piece", [b"x" * 65536, b"data: " + b"x" * 65536 + b"\n"], ids=["one line", "many lines"])
def test_an_event_has_a_largest_size(client, piece):
    def endless(peer):
        peer.start(200, marked(0))
        peer.write(A + b"data: ")
        while True:
            peer.write(piece)

    chunks = []
    with in_turn(endless, (204,)) as server, pytest.raises(PartialStreamError) as caught:  # noqa: SIM117
        with client.stream("POST", server.url) as response:
            chunks.extend(response.iter_bytes())
    assert (chunks, caught.value.reason, server.methods) == ([A], "too-large", ["POST", "DELETE"])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_how_the_bytes_are_split_does_not_matter(newline):
    text = f":\nid: 1\ndata: é\n: note\ndata\n\nevent: ping\n\nretry: 1\n\ndata: [DONE]\n\n:end {S}.3\n"
    body, rng = text.replace("\n", newline).encode(), random.Random(1)
    for _ in range(200):
        reader, at, got = _readers.EventReader(_wire.Place(S, 0)), 0, b""
        while not reader.ended:
            assert at < len(body)
            size = rng.randint(1, 9)
            got += reader.feed(body[at : at + size])
            at += size
        assert (got.decode(), reader.count, reader.at_done) == (text, 3, True)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_nor_does_it_where_events_are_counted_by_their_ids(newline):
    events = [":\n" * (n % 3) + f"data: {'é' * 3 * n}\nid: {S}.{n}\n\n" for n in range(1, 30)]
    text = "".join(events) + f"data: [DONE]\nid: {S}.30\n\n"
    body, rng = text.replace("\n", newline).encode(), random.Random(1)
    for _ in range(50):
        reader, got = _readers.EventReader(_wire.Place(S, 0)), b""
        for start, end in itertools.pairwise([0, *sorted(rng.sample(range(1, len(body)), 30)), len(body)]):
            got += reader.feed(body[start:end])
            assert reader.count == got.count(b"data:")
        assert (got.decode(), reader.at_done) == (text, True)


def test_logs_and_errors_hold_no_secret(client, caplog, clock):
    for name in ("stitch_httpx", "httpx", "httpx2"):
        caplog.set_level(logging.DEBUG, name)
    with in_turn(FIRST, (503,), (200, marked(1)), (410,)) as server, pytest.raises(PartialStreamError) as caught:
        client.post(server.url, headers={"Authorization": "Bearer secret"})
    assert "run 'run1' resumed" in caplog.text
    assert "stitch_stream=hidden" in caplog.text
    assert not [secret for secret in (S, "secret") if secret in caplog.text + repr(caught.value)]


def test_a_stop_that_fails_is_logged_and_reported(client, caplog):
    failures = []
    resuming(client, on_stop_failed=failures.append)
    with in_turn(stalls, (403,)) as server, client.stream("POST", server.url):
        pass
    assert "run 'run1' could not be stopped: status 403" in caplog.text
    assert failures == [FailedStop("run1", 403)]


def slow_to_stop(may_answer):
    return in_turn(stalls, lambda peer: may_answer.wait(PATIENCE) and peer.reply(502), (204,))


def test_a_stop_goes_on_after_the_close_has_given_up_waiting(client, monkeypatch, caplog):
    monkeypatch.setattr(_location, "_STOP_WAIT", 0.01)
    closed = threading.Event()
    with slow_to_stop(closed) as server:
        with client.stream("POST", server.url):
            pass
        closed.set()
        eventually(lambda: server.methods == ["POST", "DELETE", "DELETE"])
    assert "has not been stopped yet" in caplog.text


@pytest.mark.parametrize("loop_ends", [False, True])
def test_so_does_an_async_one_while_its_loop_runs(lib, monkeypatch, loop_ends):
    monkeypatch.setattr(_location, "_STOP_WAIT", 0.01)
    closed, failures = threading.Event(), []

    async def main(server):
        client = resuming(lib.AsyncClient(verify=False, timeout=PATIENCE), on_stop_failed=failures.append)
        async with client.stream("POST", server.url):
            pass
        if not loop_ends:
            closed.set()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
            await client.aclose()
            assert server.methods == ["POST", "DELETE", "DELETE"]

    with slow_to_stop(closed) as server:
        asyncio.run(main(server))
        closed.set()
    assert len(failures) == loop_ends


def test_with_no_thread_to_be_had_the_close_sends_the_stop(client, monkeypatch, clock):
    def refuse():
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(_io, "threading", mock.Mock(**{"Thread.return_value.start": refuse}))
    with in_turn(stalls, *[(503,)] * 20) as server, client.stream("POST", server.url):
        pass
    assert (server.methods[:3], round(clock.now)) == (["POST", "DELETE", "DELETE"], 5)


def test_an_event_stream_with_no_mark_gets_one_warning_if_a_relay_was_expected(client, caplog):
    unmarked = (200, {"Content-Type": "text/event-stream"}, A)
    with in_turn(unmarked, (200,), (200, marked(0), A + B + END), unmarked, unmarked) as server:
        for relayed, warnings in [(False, 0), (True, 0), (True, 0), (True, 1), (True, 1)]:
            resuming(client, relayed=relayed).post(server.url)
            assert caplog.text.count("stitch proxy") == warnings


def test_a_second_send_of_a_request_is_a_new_run(client):
    with in_turn((200,), (200,)) as server:
        request = resuming(client, relayed=True).build_request("POST", server.url)
        client.send(request)
        client.send(request)
    assert len({headers["Stitch-Stream"] for _, _, headers in server.requests} - {None}) == 2


def test_silence_is_no_drop_in_a_raw_body(lib):
    def pauses(peer):
        peer.start(200, {**marked(0), "Stitch-Heartbeat": "0.4"})
        peer.write(b"Hel")
        if not peer.wait_for_client(1.3):
            peer.write(b"lo")
            peer.end()

    async def read_async(url):
        async with resuming(lib.AsyncClient(verify=False, timeout=None)) as client:
            return await client.post(url)

    with Server(pauses) as server, ThreadPoolExecutor() as pool, resuming(lib.Client(verify=False)) as client:
        other = pool.submit(asyncio.run, read_async(server.url))
        assert client.post(server.url, timeout=None).text == other.result().text == "Hello"


def on_aiohttp(url, **options):
    """Returns the body of a POST by the SDKs' other transport."""

    async def post():
        async with resuming(anthropic.DefaultAioHttpClient(), **options) as client:
            return (await client.post(url, headers={"Stitch-Stream": S})).content

    return asyncio.run(post())


@pytest.mark.parametrize("cut", [Peer.reset, Peer.hang_up])
def test_on_aiohttp_a_post_that_is_cut_finds_its_run(cut):
    with in_turn(cut, (202, {"Stitch-Cursor": f"{S}.0"}), (200, marked(0), A + B + END)) as server:
        assert on_aiohttp(server.url, relayed=True) == A + B + END
    assert server.methods == ["POST", "HEAD", "GET"]


def test_on_aiohttp_one_that_never_connected_fails_at_once(clock):
    with pytest.raises(httpx2.TransportError):
        on_aiohttp(f"http://127.0.0.1:{free_port()}", relayed=True)
    assert clock.now == 0


def test_on_aiohttp_silence_is_a_drop(clock):
    def falls_silent(peer):
        peer.start(200, {**marked(0), "Stitch-Heartbeat": "10"})
        peer.write(A)
        clock.silent = True
        peer.wait_for_client()

    def rest(peer):
        clock.silent = False
        peer.reply(*REST)

    with in_turn(falls_silent, rest) as server:
        assert on_aiohttp(server.url) == A + B + END
    assert clock.now == 25


def test_a_stream_that_is_dropped_half_read_is_stopped(client):
    with in_turn(stalls, (204,)) as server:
        next(client.send(client.build_request("POST", server.url), stream=True).iter_bytes())
        gc.collect()
        assert server.methods == ["POST", "DELETE"]
        eventually(lambda: not server.connections[0].open)


def test_so_is_an_async_one(lib, caplog):
    async def main(server):
        async with resuming(lib.AsyncClient(verify=False, timeout=PATIENCE)) as client:
            await anext((await client.send(client.build_request("POST", server.url), stream=True)).aiter_bytes())
            gc.collect()
            await asyncio.to_thread(eventually, lambda: "DELETE" in server.methods and not server.connections[0].open)
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    with in_turn(stalls, (204,)) as server:
        asyncio.run(main(server))
    assert server.methods == ["POST", "DELETE"]
    assert not caplog.records


def test_a_close_from_another_thread_ends_the_resumes(client, lib):
    away = threading.Event()

    def answer(peer):
        peer.reply(*{"POST": FIRST, "GET": (503,), "DELETE": (204,)}[peer.command])
        if peer.command == "GET":
            away.set()

    with Server(answer) as server, ThreadPoolExecutor() as pool:
        with client.stream("POST", server.url) as response:
            reading = pool.submit(response.read)
            assert away.wait(PATIENCE)
        assert isinstance(reading.exception(PATIENCE), lib.ReadError)
    assert server.methods.count("DELETE") == 1
