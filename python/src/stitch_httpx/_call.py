"""One call of the client's send, and the requests that are made on its behalf."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from . import _wire as wire
from ._io import IO
from ._library import Library
from ._options import Options

if TYPE_CHECKING:
    from httpx import URL, Cookies, Request, Response

log = logging.getLogger("stitch_httpx")

_NOT_REPEATED = ("content-", "transfer-encoding", "expect", "digest", "repr-digest", "stitch-stream")


class Call:
    def __init__(
        self, lib: Library, io: IO, options: Options, jar: Cookies, request: Request, arguments: Mapping[str, object]
    ) -> None:
        self.lib, self.io, self.options, self.request = lib, io, options, request
        self.started = io.now()
        self._jar, self._arguments = jar, arguments
        # Cookies that the caller set by hand stay as they are, since a shared client's jar may hold another user's.
        cookie = request.headers.get("Cookie")
        self._uses_jar = cookie is None or cookie == lib.Request("GET", request.url, cookies=jar).headers.get("Cookie")

    async def send(self) -> Response:
        return await self.io.send(self.request, self._arguments)

    async def load(self, response: Response) -> None:
        try:
            await self.io.load(response)
        except BaseException:
            with self.io.shield():
                await self.io.close(response)
            raise

    async def follow_up(self, first: Request, method: str, url: URL, timeout: float) -> Response:
        """Send a request with no body, and otherwise like the first one as it was after any redirects."""
        dropped = (*_NOT_REPEATED, "cookie") if self._uses_jar else _NOT_REPEATED
        headers = [pair for pair in first.headers.raw if not pair[0].decode("latin-1").lower().startswith(dropped)]
        timeouts = dict.fromkeys(("connect", "read", "write", "pool"), timeout)
        timeouts["connect"] = min(timeout, first.extensions.get("timeout", {}).get("connect") or timeout)
        request = self.lib.Request(
            method,
            url,
            headers=headers,
            cookies=self._jar if self._uses_jar else None,
            extensions={**first.extensions, "timeout": timeouts},
        )
        arguments = {**self._arguments, "follow_redirects": False}
        if not wire.same_origin(url, self.request.url):
            arguments["auth"] = None  # The redirect dropped the credentials, and auth would add them again.
        return await self.io.send(request, arguments)
