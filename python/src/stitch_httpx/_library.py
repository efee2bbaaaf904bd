"""httpx or httpx2. They have one API but share no class, and neither is imported here."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")


class Library(Protocol):
    """The names that are used of either module. httpx's types stand for both."""

    Client: type[httpx.Client]
    AsyncClient: type[httpx.AsyncClient]
    Request: type[httpx.Request]
    Response: type[httpx.Response]
    SyncByteStream: type[httpx.SyncByteStream]
    AsyncByteStream: type[httpx.AsyncByteStream]
    ConnectTimeout: type[httpx.ConnectTimeout]
    HTTPError: type[httpx.HTTPError]
    HTTPStatusError: type[httpx.HTTPStatusError]
    InvalidURL: type[httpx.InvalidURL]
    ReadError: type[httpx.ReadError]
    ReadTimeout: type[httpx.ReadTimeout]
    RemoteProtocolError: type[httpx.RemoteProtocolError]
    RequestError: type[httpx.RequestError]
    TransportError: type[httpx.TransportError]
    WriteError: type[httpx.WriteError]


def mixed(ours: type[T], theirs: type) -> type[T]:
    """Return a subclass of both, which passes the library's isinstance checks."""
    return cast("type[T]", _subclass((ours, theirs)))


@functools.cache
def _subclass(bases: tuple[type, type]) -> type:
    return type(bases[0].__name__, bases, {"__module__": "stitch_httpx"})
