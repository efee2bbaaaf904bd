"""A POST whose stream has a place before its headers."""

from __future__ import annotations

import secrets
import sys
from typing import TYPE_CHECKING

from . import _wire as wire
from ._body import recognize
from ._call import Call
from ._library import Library
from ._location import Location

if TYPE_CHECKING:
    from httpx import Request, Response


async def send_relayed(call: Call) -> Response:
    """Send a POST under the caller's own stream id, or else a new one."""
    headers = call.request.headers
    if (own := headers.get(wire.STREAM)) is not None:
        return await (_RelayedPost(call, own).send() if wire.STREAM_ID.fullmatch(own) else call.send())
    headers[wire.STREAM] = secrets.token_hex(16)
    try:
        return await _RelayedPost(call, headers[wire.STREAM]).send()
    finally:
        del headers[wire.STREAM]  # A second send of this request is a new run.


def _was_lost(lib: Library, error: BaseException) -> bool:
    """Report whether a POST that failed may have arrived."""
    if isinstance(error, lib.HTTPStatusError):  # A response hook has called raise_for_status.
        return wire.is_gateway_failure(error.response)
    if isinstance(error, lib.ConnectTimeout) and (aiohttp := sys.modules.get("aiohttp")):
        # Its transport gives that name to every failure of a connection.
        cause, unsent = error.__cause__, (aiohttp.ClientConnectorError, aiohttp.ServerTimeoutError)
        return isinstance(cause, aiohttp.ClientConnectionError) and not isinstance(cause, unsent)
    return isinstance(error, (lib.ReadError, lib.WriteError, lib.RemoteProtocolError))


class _RelayedPost:
    def __init__(self, call: Call, stream: str) -> None:
        self._call, self._io, self._stream = call, call.io, stream
        self._location = self._locate(call.request)

    async def send(self) -> Response:
        """Send the POST once. Return its response, or that of its run if the way there has failed."""
        lib = self._call.lib
        try:
            response = await self._call.send()
            if not wire.is_gateway_failure(response):
                return response
            # Its connection may be the last one that the pool allows.
            await self._call.load(response)
        except lib.HTTPError as error:
            if _was_lost(lib, error) and (answer := await self._recover(error.request)):
                return answer
            if isinstance(error, lib.ReadTimeout):  # The caller's own. Others come before the POST is sent whole.
                await self._leave()
            raise
        except BaseException:
            await self._leave()
            raise
        return await self._recover(response.request) or response

    def _locate(self, post: Request) -> Location:
        return Location(self._call, post, wire.with_param(post.url, "stitch_stream", self._stream))

    async def _recover(self, post: Request) -> Response | None:
        """Return the run's answer, or None if the first failure stands."""
        self._location = self._locate(post)  # It may have been redirected.
        try:
            answer = await self._await_headers() if await self._location.find(self._stream) else None
            if answer is None:
                return None
            if answer.status_code == 410 and not wire.marks(answer):
                await self._io.close(answer)
                return None
            if answer.status_code == 204:
                await self._io.close(answer)
                kind = {"Content-Type": wire.EVENT_STREAM} if wire.mark(answer, wire.CURSOR) else {}
                return self._call.lib.Response(200, headers=kind, request=post)
            if answer.status_code == 200:
                self._location.report(answer)
                return answer
        except BaseException:
            await self._leave()
            raise
        answer.request = post  # The GET's URL holds the stream's id, and errors print it.
        if self._location.last.error:  # A hook has raised, and closed the response.
            answer.raise_for_status()
        return answer

    async def _await_headers(self) -> Response | None:
        timeout = self._location.first.extensions.get("timeout", {}).get("read")
        while (answer := await self._location.resume(0, self._fits)) and answer.status_code == 202:
            if timeout is not None and self._io.now() - self._call.started > timeout:
                raise self._call.lib.ReadTimeout("the run sent no headers in time", request=self._call.request)
        return answer

    def _fits(self, answer: Response) -> bool:
        if answer.status_code == 200 and not recognize(self._call, answer):
            return False
        return wire.Place(self._stream, 0) in wire.marks(answer)

    async def _leave(self) -> None:
        with self._io.shield():
            if self._location.last.response:
                await self._io.close(self._location.last.response)
            if self._call.options.stop_on_close:
                await self._location.stop(unconfirmed=self._stream)
