"""All the I/O, once for each kind of client.

The rules are coroutines that await only these methods. Those of SyncIO block
and never suspend, so `finish` runs the same rules with no event loop.
"""

from __future__ import annotations

import contextlib
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, cast

from ._library import T

if TYPE_CHECKING:
    from httpx import Request, Response

# Returns a body's next bytes, with no content coding, or none at its end.
Read = Callable[[], Awaitable[bytes]]
# Makes the work of stopping a run, which may take so many seconds.
Work = Callable[[float], Coroutine[None, None, None]]


def finish(coroutine: Coroutine[None, None, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast("T", stop.value)
    raise AssertionError("a rule awaited something other than its IO")


def set_read_timeout(response: Response, seconds: float | None) -> None:
    """httpcore looks it up when the body is first read. No other way ends a blocked read without a thread."""
    extensions = response.request.extensions
    extensions["timeout"] = {**extensions.get("timeout", {}), "read": seconds}


def change_read_timeout(response: Response, seconds: float | None) -> None:
    """Replace it in a body that is being read. Other responses on the same connection keep theirs."""
    before = response.request.extensions["timeout"]["read"]
    set_read_timeout(response, seconds)
    if socket := response.extensions.get("network_stream"):
        socket.read = lambda size, timeout=None: type(socket).read(
            socket, size, seconds if timeout is before else timeout
        )


class SyncIO:
    def __init__(self, send: Callable[..., Response]) -> None:
        self._send = send

    async def send(self, request: Request, arguments: Mapping[str, object]) -> Response:
        return self._send(request, stream=True, **arguments)

    def reader(self, response: Response) -> Read:
        chunks = response.iter_bytes()

        async def read() -> bytes:
            return next(chunks, b"")

        return read

    async def load(self, response: Response) -> None:
        response.read()

    async def close(self, response: Response) -> None:
        response.close()

    def now(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    def shield(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    async def detach(self, work: Work, seconds: float, wait: float) -> bool:
        """Give work its seconds apart from the caller. Wait for some of them, and report whether it has finished."""
        thread = threading.Thread(target=contextvars.copy_context().run, args=(lambda: finish(work(seconds)),))
        thread.daemon = True
        try:
            thread.start()
        except RuntimeError:  # Python 3.12 starts no thread at exit.
            await work(wait)
            return True
        thread.join(wait)
        return not thread.is_alive()


class AsyncIO:
    def __init__(self, send: Callable[..., Awaitable[Response]]) -> None:
        # Both libraries depend on anyio, and like them a sync program need not load it.
        import anyio

        self._anyio = anyio
        self._tasks: set[object] = set()
        self._send = send

    async def send(self, request: Request, arguments: Mapping[str, object]) -> Response:
        return await self._send(request, stream=True, **arguments)

    def reader(self, response: Response) -> Read:
        chunks = response.aiter_bytes()
        if "network_stream" in response.extensions:
            return lambda: anext(chunks, b"")

        # It is not httpcore's. aiohttp's transport, for one, fixes its timeout when the request is sent.
        async def read() -> bytes:
            with self._anyio.fail_after(response.request.extensions.get("timeout", {}).get("read")):
                return await anext(chunks, b"")

        return read

    async def load(self, response: Response) -> None:
        await response.aread()

    async def close(self, response: Response) -> None:
        await response.aclose()

    def now(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await self._anyio.sleep(seconds)

    def shield(self) -> contextlib.AbstractContextManager[object]:
        """Let a cancelled task clean up. Under anyio, as in Starlette, each of its awaits would fail."""
        return self._anyio.CancelScope(shield=True)

    async def detach(self, work: Work, seconds: float, wait: float) -> bool:
        import asyncio

        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # Under trio, no task outlives its caller.
            await work(wait)
            return True
        task = loop.create_task(work(seconds))
        self._tasks.add(task)  # The loop holds it only weakly.
        task.add_done_callback(self._tasks.discard)
        await asyncio.wait([task], timeout=wait)
        return task.done()


IO = SyncIO | AsyncIO
