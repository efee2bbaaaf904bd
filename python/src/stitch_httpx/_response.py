"""The response that the caller gets in place of a marked one."""

from __future__ import annotations

import atexit
import datetime
import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, cast

from . import _wire as wire
from ._body import Body
from ._call import Call
from ._io import finish

if TYPE_CHECKING:
    from httpx import Response, SyncByteStream

_streams: weakref.WeakKeyDictionary[SyncStream, int] = weakref.WeakKeyDictionary()


def resumable(call: Call, first: Response, body: Body, kind: type[Stream]) -> Response:
    """Return the first response with the whole body, less the headers that describe one connection."""
    headers = first.headers.copy()
    for name in ("Content-Encoding", "Content-Length", "Transfer-Encoding"):
        headers.pop(name, None)
    if (place := wire.mark(first, wire.OFFSET)) and (length := wire.length(first)) is not None:
        headers["Content-Length"] = str(length - place.count)

    def closed() -> None:
        response.elapsed = datetime.timedelta(seconds=call.io.now() - call.started)

    response = call.lib.Response(
        200,
        headers=headers,
        stream=cast("SyncByteStream", kind(body, closed)),
        request=first.request if first.history else call.request,
        extensions=first.extensions,
        history=first.history,
        default_encoding=first.default_encoding,
    )
    return response


class Stream:
    def __init__(self, body: Body, closed: Callable[[], None]) -> None:
        self._body, self._closed = body, closed


class SyncStream(Stream):
    def __init__(self, body: Body, closed: Callable[[], None]) -> None:
        super().__init__(body, closed)
        _streams[self] = os.getpid()

    def __iter__(self) -> Iterator[bytes]:
        try:
            while chunk := finish(self._body.read()):
                yield chunk
        finally:
            self.close()

    def close(self) -> None:
        self._closed()
        finish(self._body.close())


class AsyncStream(Stream):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._body.read():
                yield chunk
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        self._closed()
        await self._body.close()


@atexit.register
def _close_streams() -> None:
    """Ctrl-C in the body of the caller's loop closes nothing. An event loop does this for async streams."""
    for stream, process in list(_streams.items()):
        if process == os.getpid():  # A forked child must not stop its parent's run.
            stream.close()
