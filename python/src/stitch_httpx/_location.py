"""The URL at which a run is found, resumed and stopped, and the pace at which it is asked."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _wire as wire
from ._call import Call, log
from ._io import IO
from ._options import FailedStop, Reconnect

if TYPE_CHECKING:
    from httpx import URL, Request, Response

_FIRST_WAIT = 0.25
_LONGEST_WAIT = 10.0
_OVERTAKEN = 5.0  # How long a POST may arrive after the HEAD that asks about it.
_AWAY = 30.0  # How long a HEAD or a DELETE is sent again while the relay is away.
_QUICK_ANSWER_TIME = 10.0  # The relay answers both at once.
_ANSWER_TIME = 15.0  # It holds a GET for at most 10 s.
_LONGEST_ANSWER_TIME = 300.0  # A socket takes no infinite timeout.
_STOP_WAIT = 5.0  # How long a caller that leaves waits for its stop.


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

    async def find(self, stream: str) -> bool:
        """Report whether the run exists."""
        answer = await self._look(lambda answer: wire.has_run(answer, stream), _AWAY)
        self.silence = wire.silence(answer) if answer else None
        return answer is not None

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
            if answer.status_code not in (200, 202, 204):
                if not wire.is_temporary(answer.status_code):
                    return answer
            elif fits(answer):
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
        reconnect = Reconnect(answer.headers.get(wire.RUN), self._outage.attempts, self._outage.seconds())
        log.info("run %r resumed after %.1f s, at attempt %d", reconnect.run, reconnect.outage, reconnect.attempts)
        if self._call.options.on_reconnect:
            self._call.options.on_reconnect(reconnect)

    async def stop(self, run: str | None = None, unconfirmed: str | None = None) -> None:
        """Stop the run. Given a stream's id, first see that a relay is there: elsewhere a DELETE could do harm."""
        apart = Location(self._call, self.first, self._url)  # A resume may still be under way on another thread.
        if not await self._io.detach(lambda seconds: apart._stop(run, unconfirmed, seconds), _AWAY, _STOP_WAIT):
            log.warning("run %r has not been stopped yet; the stop is still being tried", run)

    async def _stop(self, run: str | None, unconfirmed: str | None, seconds: float) -> None:
        settled = False
        try:
            settled = await self._send_stop(unconfirmed, seconds)
        except Exception as error:  # The client may have been closed.
            self.last = Attempt(error=error)
        finally:  # The event loop may be closing, and cancel this.
            if not settled:
                log.warning("run %r could not be stopped: %s", run, self.last)
                if self._call.options.on_stop_failed:
                    self._call.options.on_stop_failed(FailedStop(run, self.last.status))

    async def _send_stop(self, unconfirmed: str | None, seconds: float) -> bool:
        """Report whether nothing is left to stop."""
        if unconfirmed:
            found = await self._look(lambda answer: wire.is_relay(answer, unconfirmed), seconds)
            if found is None or wire.has_own_stop_route(found):
                return self.last.status is not None and not wire.is_outage(self.last.status)
        await self._insist("DELETE", seconds, lambda answer: seconds if wire.is_temporary(answer.status_code) else 0)
        return self.last.status in (204, 410)

    async def _look(self, is_wanted: Callable[[Response], bool], seconds: float) -> Response | None:
        """Ask by HEAD, and return the wanted answer if it comes."""

        def patience(answer: Response) -> float:
            if is_wanted(answer):
                return 0
            return seconds if wire.is_outage(answer.status_code) else _OVERTAKEN if answer.status_code == 410 else 0

        answer = await self._insist("HEAD", seconds, patience)
        return answer if answer and is_wanted(answer) else None

    async def _insist(self, method: str, seconds: float, patience: Callable[[Response], float]) -> Response | None:
        """Send a request for as long as its latest answer deserves, or for some seconds while there is none."""
        outage = Outage(self._io)
        while True:
            if answer := await self._ask(method, self._url, min(seconds, _QUICK_ANSWER_TIME)):
                await self._io.close(answer)
            if not await outage.wait(patience(answer) if answer else seconds, self.last.retry_after):
                return answer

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
