"""Puts the rules in place of a client's send.

A transport would be the usual place. But a client chooses among several, by
its proxies, and they see neither its auth and cookies nor decoded bytes.
"""

from __future__ import annotations

import logging
import re
import sys
from typing import TYPE_CHECKING, cast

from . import _wire as wire
from ._body import Body, recognize
from ._call import Call, log
from ._io import IO, AsyncIO, SyncIO, finish
from ._library import Library, mixed
from ._options import Options
from ._relayed import send_relayed
from ._response import AsyncStream, Stream, SyncStream, resumable

if TYPE_CHECKING:
    from httpx import AsyncClient, Client, Request, Response

_STREAM_ID = re.compile(r"(?<=stitch_stream=)[0-9a-f]{32}")


def install(client: object, options: Options) -> None:
    for name in ("httpx", "httpx2"):
        lib = cast("Library | None", sys.modules.get(name))
        if lib and isinstance(client, (lib.Client, lib.AsyncClient)):
            logging.getLogger(name).addFilter(_hide_stream_id)
            if isinstance(client.send, _Send):
                client.send.options = options
            elif isinstance(client, lib.Client):
                vars(client)["send"] = _SyncSend(lib, client, SyncIO(client.send), options)
            else:
                vars(client)["send"] = _AsyncSend(lib, client, AsyncIO(cast("AsyncClient", client).send), options)
            return
    given = f"the class {client.__name__}" if isinstance(client, type) else type(client).__name__
    raise TypeError(f"resuming takes an instance of Client or AsyncClient, of httpx or httpx2, not {given}")


def _hide_stream_id(record: logging.LogRecord) -> bool:
    """The library logs each request's URL, and whoever knows a stream's id may be able to read it."""
    message, hidden = _STREAM_ID.subn("hidden", record.getMessage())
    if hidden:
        record.msg, record.args = message, ()
    return True


class _Send:
    def __init__(self, lib: Library, client: Client | AsyncClient, io: IO, options: Options) -> None:
        self._lib, self._client, self._io = lib, client, io
        self.options = options
        self._warned = False

    async def _send(self, request: Request, stream: bool, rest: dict[str, object], kind: type[Stream]) -> Response:
        call = Call(self._lib, self._io, self.options, self._client.cookies, request, rest)
        relayed = self.options.relayed and request.method == "POST"
        response = await (send_relayed(call) if relayed else call.send())
        if found := recognize(call, response):
            response = resumable(call, response, Body(call, response, *found), kind)
        elif relayed and not self._warned and response.is_success and wire.media_type(response) == wire.EVENT_STREAM:
            self._warned = True
            log.warning(
                "no relay has marked this stream, so a cut may pass for its end. With no relay, use `stitch proxy`."
            )
        if not stream:
            await call.load(response)
        return response


class _SyncSend(_Send):
    def __call__(self, request: Request, *, stream: bool = False, **arguments: object) -> Response:
        return finish(self._send(request, stream, arguments, mixed(SyncStream, self._lib.SyncByteStream)))


class _AsyncSend(_Send):
    async def __call__(self, request: Request, *, stream: bool = False, **arguments: object) -> Response:
        return await self._send(request, stream, arguments, mixed(AsyncStream, self._lib.AsyncByteStream))
