"""The body of a marked answer, across its connections."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Literal

from . import _wire as wire
from ._call import Call, log
from ._errors import Reason, partial_error
from ._io import change_read_timeout, set_read_timeout
from ._location import Attempt, Location
from ._readers import ByteReader, EventReader, Reader

if TYPE_CHECKING:
    from httpx import URL, Response

_LASTING = 10.0  # A connection that lasts this long is progress.

# How a connection ended: the server closed it, it broke, or its heartbeats stopped.
_End = Literal["closed", "broken", "silent"]


def recognize(call: Call, response: Response) -> tuple[Reader, URL] | None:
    """Return the reader and the location of a relay's answer."""
    if response.status_code != 200 or response.request.method == "HEAD":
        return None
    place, location = wire.mark(response, wire.CURSOR), response.headers.get("Content-Location")
    if place and location and wire.media_type(response) == wire.EVENT_STREAM:
        with contextlib.suppress(call.lib.InvalidURL, ValueError):
            url = response.url.join(location)
            if wire.same_origin(url, response.url):
                return EventReader(place), url
    if place := wire.mark(response, wire.OFFSET):
        url = wire.with_param(response.url, "stitch_stream", place.stream)
        run = response.headers.get(wire.RUN)
        return ByteReader(place), wire.with_param(url, "stitch_run", run) if run else url
    return None


class Body:
    def __init__(self, call: Call, response: Response, reader: Reader, url: URL) -> None:
        self._call, self._io, self._reader = call, call.io, reader
        self._location = Location(call, response.request, url)
        self._location.silence = wire.silence(response)
        self._media_type = wire.media_type(response)
        self._run: str | None = response.headers.get(wire.RUN)
        self._stops = call.options.stop_on_close and not wire.has_own_stop_route(response)
        self._timeouts = call.request.extensions.get("timeout", {})
        self._over = False
        self._error: Exception | None = None
        self._connect(response)

    async def read(self) -> bytes:
        """Return the next bytes for the caller, or none at the end."""
        while not self._over:
            if self._reader.ended:
                await self._finish()
            elif self._reader.too_large:
                raise self._partial("too-large", Attempt())
            elif not isinstance(chunk := await self._receive(), bytes):
                await self._after(chunk)
            elif ready := self._reader.feed(chunk):
                if self._reader.raw and self._location.silence:  # No heartbeat will come after all.
                    self._location.silence = None
                    change_read_timeout(self._response, self._timeouts.get("read"))
                return ready
        if text := self._reader.rest():
            return text
        if self._error:
            raise self._error
        return b""

    async def close(self) -> None:
        if self._location.closed:
            return
        self._location.closed = True
        self._call.request.extensions["timeout"] = self._timeouts  # The caller may send its request again.
        with self._io.shield():
            await self._io.close(self._response)
            if self._stops and not (self._over or self._reader.ended or self._reader.at_done):
                await self._location.stop(self._run)

    def _connect(self, response: Response) -> None:
        self._response, self._read = response, self._io.reader(response)
        self._connected, self._count_at_start = self._io.now(), self._reader.count
        self._reader.start(response)
        set_read_timeout(response, self._location.silence or self._timeouts.get("read"))

    async def _receive(self) -> bytes | _End:
        lib = self._call.lib
        try:
            return await self._read() or "closed"
        except (lib.ReadTimeout, TimeoutError) as error:
            if not self._location.silence:
                raise lib.ReadTimeout("the answer was silent for too long", request=self._call.request) from error
            log.debug("run %r has fallen silent", self._run)
            return "silent"
        except lib.RequestError as error:
            log.debug("run %r lost its connection: %s", self._run, type(error).__name__)
            return "broken"

    async def _finish(self) -> None:
        self._over = True
        # Only a response that was read to its end leaves its connection fit for another request.
        with contextlib.suppress(self._call.lib.RequestError, TimeoutError):
            await self._read()

    async def _after(self, end: _End) -> None:
        await self._io.close(self._response)
        if not self._reader.raw:
            # One that ends in silence or in half an event was of no use, however long: the next may do the same.
            lasted = self._io.now() - self._connected >= _LASTING and end != "silent" and not self._reader.holds
            if lasted or self._reader.count > self._count_at_start:
                self._location.progressed()
            await self._resume()
        elif end == "closed" and not self._location.closed:
            self._over = True
        else:
            self._fail("gone")

    async def _resume(self) -> None:
        while (answer := await self._location.resume(self._reader.count, self._fits)) and answer.status_code == 202:
            pass
        self._response = answer or self._response
        if self._location.closed:  # By another thread or task, which is also why the read ended.
            await self._io.close(self._response)
            raise self._call.lib.ReadError("the response was closed")
        if answer is None:
            self._fail("exhausted")
        elif answer.status_code == 200:
            self._connect(answer)
            self._location.report(answer)
        elif answer.status_code == 204:
            self._read = self._io.reader(answer)
            await self._finish()
        elif answer.status_code == 410:
            self._fail("stopped" if answer.headers.get("Stitch-Outcome") == "stopped" else "gone")
        else:
            self._fail("refused")

    def _fits(self, answer: Response) -> bool:
        if answer.status_code == 200 and wire.media_type(answer) != self._media_type:
            return False
        return wire.mark(answer, self._reader.header) == wire.Place(self._reader.stream, self._reader.count)

    def _fail(self, reason: Reason) -> None:
        """End the answer. The caller gets the error after any text that the server gave as its reason."""
        self._over, self._error = True, self._partial(reason, self._location.last)

    def _partial(self, reason: Reason, attempt: Attempt) -> Exception:
        error = partial_error(self._call.lib.TransportError, reason, attempt.status, self._run)
        if attempt.response is None:
            error.__cause__ = attempt.error
        log.info("run %r: %s", self._run, error)
        return error
