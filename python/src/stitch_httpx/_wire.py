"""What a response's status and headers say. docs/wire.md has the rules."""

from __future__ import annotations

import email.utils
import re
import time
import urllib.parse
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from httpx import URL, Response

CURSOR = "Stitch-Cursor"
OFFSET = "Stitch-Offset"
RUN = "Stitch-Run"
STREAM = "Stitch-Stream"
EVENT_STREAM = "text/event-stream"

STREAM_ID = re.compile(r"[0-9a-f]{32}")

_PLACE = re.compile(rf"({STREAM_ID.pattern})\.([0-9]{{1,19}})")
_NUMBER = re.compile(r"[0-9]{1,19}")
_SECONDS = re.compile(r"[0-9]{1,9}(\.[0-9]+)?")


@dataclass(frozen=True)
class Place:
    """A stream, and a count of its events or bytes."""

    stream: str
    count: int


def mark(response: Response, header: str) -> Place | None:
    match = _PLACE.fullmatch(response.headers.get(header, ""))
    return Place(match[1], int(match[2])) if match else None


def marks(response: Response) -> list[Place]:
    """Return the marks of either kind."""
    return [place for header in (CURSOR, OFFSET) if (place := mark(response, header))]


def media_type(response: Response) -> str:
    return str(response.headers.get("Content-Type", "")).partition(";")[0].strip().lower()


def length(response: Response) -> int | None:
    value = response.headers.get("Stitch-Length", "")
    return int(value) if _NUMBER.fullmatch(value) else None


def silence(response: Response) -> float | None:
    """Return the seconds of silence that are a drop, if any are."""
    value = response.headers.get("Stitch-Heartbeat", "")
    return (2.5 * float(value) or None) if _SECONDS.fullmatch(value) else None


def retry_after(response: Response) -> float:
    value = response.headers.get("Retry-After", "")
    if _SECONDS.fullmatch(value):
        return float(value)
    try:
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def is_outage(status: int) -> bool:
    return status >= 500 and status != 501


def is_temporary(status: int) -> bool:
    """Report whether a resume or a stop that gets this status is tried again."""
    return status in (408, 409, 425, 429) or is_outage(status)


def has_run(response: Response, stream: str) -> bool:
    return any(place.stream == stream for place in marks(response))


def is_relay(response: Response, stream: str) -> bool:
    """Report whether an answer to HEAD shows a relay. One that has no such run yet remembers a stop."""
    return has_run(response, stream) or (response.status_code == 410 and RUN in response.headers)


def is_gateway_failure(response: Response) -> bool:
    return response.status_code in (502, 503, 504) and RUN not in response.headers


def has_own_stop_route(response: Response) -> bool:
    return "X-Vercel-Ai-Ui-Message-Stream" in response.headers


def same_origin(a: URL, b: URL) -> bool:
    return (a.scheme, a.host, a.port) == (b.scheme, b.host, b.port)


def with_param(url: URL, name: str, value: str) -> URL:
    """Set one parameter. URL.copy_set_param would encode the others anew, which can break a signature."""
    prefix = f"{name}=".encode()
    others = [pair for pair in url.query.split(b"&") if pair and not pair.startswith(prefix)]
    return url.copy_with(query=b"&".join([*others, prefix + urllib.parse.quote(value, safe="").encode()]))
