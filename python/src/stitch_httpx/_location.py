"""The URL at which a run is found, resumed and stopped, and the pace at which it is asked."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _wire as wire
from ._call import Call, log
from ._io import IO
from ._options import Reconnect

if TYPE_CHECKING:
    from httpx import URL, Request, Response

_FIRST_WAIT = 0.25
_LONGEST_WAIT = 10.0
_OVERTAKEN = 5.0  # How long a POST may arrive after the HEAD that asks about it.
_ANSWER_TIME = 15.0  # The relay holds a request for at most 10 s.
_LONGEST_ANSWER_TIME = 300.0  # A socket takes no infinite timeout.
_STOP_TIME = 5.0  # A caller that leaves has to wait for its stop.


class Outage:
    """A time with no progress."""

    def __init__(self, io: IO) -> None:
        self._io = io
        self._start = io.now()
        self._wait = _FIRST_WAIT
        self.attempts = 0

    def seconds(self) -> float:
        return self._io.now() - self._start

    async def wait(self, limit: float, at_least: float = 0) -> bool:
        """Wait before another attempt, unless that would come after the limit."""
        left = limit - self.seconds()
        if left <= max(at_least, 0):
            return False
        await self._io.sleep(min(left, max(at_least, self._wait * random.uniform(0.5, 1))))
        self._wait = min(2 * self._wait, _LONGEST_WAIT)
        return True


@dataclass(frozen=True)
class Attempt:
    """How a request went. With neither field, it was not made."""

    response: Response | None = None
    error: Exception | None = None

    @property
    def status(self) -> int | None:
        return self.response.status_code if self.response else None

    @property
    def retry_after(self) -> float:
        return wire.retry_after(self.response) if self.response else 0

    def __str__(self) -> str:
        # An error's text may hold the URL or a header.
        return f"status {self.status}" if self.status else type(self.error).__name__


class Location:
    def __init__(self, call: Call, first: Request, url: URL) -> None:
        self._call, self._io, self._url = call, call.io, url
        self.first = first
        self.silence: float | None = None
        self.closed = False
        self.last = Attempt()
        self._outage: Outage | None = None

    async def find(self, stream: str, patience: float) -> Response | None:
        """Return a HEAD's answer that shows the run to exist."""
        outage = Outage(self._io)
        while True:
            if answer := await self._ask("HEAD", self._url, min(patience, _ANSWER_TIME)):
                await self._io.close(answer)
                if any(place.stream == stream for place in wire.marks(answer)):
                    self.silence = wire.silence(answer)
                    return answer
                if answer.status_code != 410 and not wire.is_outage(answer.status_code):
                    return None
            if not await outage.wait(_OVERTAKEN if self.last.status == 410 else patience, self.last.retry_after):
                return None

    def progressed(self) -> None:
        self._outage = None

    async def resume(self, after: int, fits: Callable[[Response], bool]) -> Response | None:
        """Return a 200, 202 or 204 that fits, a 410 or a refusal. Return None if the outage lasts too long."""
        url = wire.with_param(self._url, "stitch_after", str(after))
        limit = self._call.options.max_outage
        while self._outage is None or await self._outage.wait(limit, self.last.retry_after):
            if self.closed:
                break
            outage = self._outage = self._outage or Outage(self._io)
            outage.attempts += 1
            asked = self._io.now()
            # With no heartbeats silence is no drop, but an attempt that hangs must end with the outage.
            timeout = self.silence or min(max(limit - outage.seconds(), _ANSWER_TIME), _LONGEST_ANSWER_TIME)
            answer = await self._ask("GET", url, timeout)
            if answer is None:
                continue
            if wire.is_final(answer.status_code):
                return answer
            if answer.status_code in (200, 202, 204) and fits(answer):
                self.silence = wire.silence(answer)
                if answer.status_code == 202:
                    self.progressed()
                    await self._io.close(answer)
                    await self._io.sleep(max(0, asked + _FIRST_WAIT - self._io.now()))
                return answer
            await self._io.close(answer)
        return None

    def report(self, answer: Response) -> None:
        """Tell the caller that a resume has brought this answer."""
        assert self._outage
        reconnect = Reconnect(answer.headers.get("Stitch-Run"), self._outage.attempts, self._outage.seconds())
        log.info("run %r resumed after %.1f s, at attempt %d", reconnect.run, reconnect.outage, reconnect.attempts)
        if self._call.options.on_reconnect:
            self._call.options.on_reconnect(reconnect)

    async def stop(self, unconfirmed: str | None = None) -> None:
        """Stop the run. Given a stream's id, first see that a relay has it: elsewhere a DELETE could do harm."""
        try:
            if unconfirmed:
                found = await self.find(unconfirmed, _STOP_TIME)
                if found is None or wire.has_own_stop_route(found):
                    return
            if answer := await self._ask("DELETE", self._url, _STOP_TIME):
                await self._io.close(answer)
        except Exception as error:  # The client may be closed. No failure here may hide why the caller left.
            self.last = Attempt(error=error)
        if self.last.status not in (204, 410):
            log.warning("a run could not be stopped: %s", self.last)

    async def _ask(self, method: str, url: URL, timeout: float) -> Response | None:
        lib = self._call.lib
        try:
            self.last = Attempt(await self._call.follow_up(self.first, method, url, timeout))
        except lib.HTTPStatusError as error:  # A response hook has called raise_for_status.
            self.last = Attempt(error.response, error)
        except lib.RequestError as error:
            self.last = Attempt(error=error)
        log.debug("%s of a stream's location: %s", method, self.last)
        return self.last.response
