"""All the I/O, once for each kind of client.

The rules are coroutines that await only these methods. Those of SyncIO block
and never suspend, so `finish` runs the same rules with no event loop.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, cast

from ._library import T

if TYPE_CHECKING:
    from httpx import Request, Response

# Returns a body's next bytes, with no content coding, or none at its end.
Read = Callable[[], Awaitable[bytes]]


def finish(coroutine: Coroutine[None, None, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast("T", stop.value)
    raise AssertionError("a rule awaited something other than its IO")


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


class AsyncIO:
    def __init__(self, send: Callable[..., Awaitable[Response]]) -> None:
        # Both libraries depend on anyio, and like them a sync program need not load it.
        import anyio

        self._anyio = anyio
        self._send = send

    async def send(self, request: Request, arguments: Mapping[str, object]) -> Response:
        return await self._send(request, stream=True, **arguments)

    def reader(self, response: Response) -> Read:
        chunks = response.aiter_bytes()
        return lambda: anext(chunks, b"")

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


IO = SyncIO | AsyncIO
