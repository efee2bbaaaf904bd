"""The two kinds of answer. A reader takes what arrives, keeps the place, and returns what the caller may have."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from . import _wire as wire

if TYPE_CHECKING:
    from httpx import Response

MAX_EVENT_SIZE = 64 << 20

_LONGEST_ID = 64  # In bytes, with the blank line after it.
_OPENINGS = (b"data:", b"event:", b"id:", b"retry:", b":")
_EVENT_FIELD = re.compile(rb"^(?:data|event)(?::|$)", re.MULTILINE)
_EVENT_OR_ID_FIELD = re.compile(rb"^(?:data|event|id)[:\n]", re.MULTILINE)
_DATA = re.compile(rb"^data(?:: ?(.*))?$", re.MULTILINE)
# What precedes it is white space, comments, or the block by which a stream that answers a GET opens.
_FIRST_LINE = re.compile(rb"(?:\s|:.*|id: \w+\.0\n\n)*(.{0,6}\n?)")
_COMMENTS = re.compile(rb"(?::.*\n)*")


class ByteReader:
    header = wire.OFFSET
    too_large = False
    at_done = False
    raw = False
    holds = False

    def __init__(self, place: wire.Place) -> None:
        self.stream, self.count = place.stream, place.count
        self._length: int | None = None

    @property
    def ended(self) -> bool:
        return self._length is not None and self.count >= self._length

    def start(self, response: Response) -> None:
        if self._length is None:
            self._length = wire.length(response)

    def feed(self, chunk: bytes) -> bytes:
        self.count += len(chunk)
        return chunk

    def rest(self) -> bytes:
        return b""


class EventReader:
    """Passes on whole events, with LF for every line end. It works on many lines at a time, which is far quicker."""

    header = wire.CURSOR

    def __init__(self, place: wire.Place) -> None:
        self.stream, self.count = place.stream, place.count
        self.ended = False
        self.raw = False  # The body holds no events. It passes as it comes, and cannot be resumed.
        self._last_id = re.compile(rb"\nid: %b\.([0-9]+)\n\n\Z" % place.stream.encode())
        self._latest = b""  # Ends with the latest event.
        self._held = bytearray()
        self._after_cr = False

    @property
    def holds(self) -> bool:
        return bool(self._held)

    @property
    def too_large(self) -> bool:
        return len(self._held) > MAX_EVENT_SIZE

    @property
    def at_done(self) -> bool:
        return _DATA.findall(self._latest, self._latest.rfind(b"\n\n", 0, -2) + 1) == [b"[DONE]"]

    def start(self, response: Response) -> None:
        self._held.clear()
        self._after_cr = False

    def feed(self, chunk: bytes) -> bytes:
        held, before = self._held, len(self._held)
        if not (before or self._after_cr or self.raw) and self._count_by_id(chunk):
            return chunk
        if not self.raw:
            held += self._with_lf(chunk)
            self.raw = self.count == 0 and _opens_raw(held)
        if self.raw:
            held[before:] = chunk
            return self._take(len(held))

        blank = held.rfind(b"\n\n", max(before - 1, 0))
        ready = self._take(blank + 2 if blank >= 0 else held.startswith(b"\n"))
        if not self._count_by_id(ready):
            self._count_each(ready)
        if not held or (b"\n" not in chunk and b"\r" not in chunk):
            return ready

        end_line = f":end {self.stream}.{self.count}\n".encode()
        self.ended = held == end_line or held.endswith(b"\n" + end_line)
        # A heartbeat has no blank line. The caller may have an idle timeout of its own.
        comments = _COMMENTS.match(held)
        return ready + self._take(comments.end() if comments else 0)

    def rest(self) -> bytes:
        """Return the whole lines that are still held, unless they are part of an event."""
        lines = self._take(self._held.rfind(b"\n") + 1)
        return b"" if _EVENT_OR_ID_FIELD.search(lines) else lines

    def _with_lf(self, chunk: bytes) -> bytes:
        # The caller gets LF alone, so that no drop can fall between a CR and its LF.
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk

    def _take(self, size: int) -> bytes:
        taken = bytes(memoryview(self._held)[:size])
        del self._held[:size]
        return taken

    def _count_by_id(self, blocks: bytes) -> bool:
        """An event's last line says its place, so whole events are counted by the last of them."""
        match = self._last_id.search(blocks, len(blocks) - _LONGEST_ID)
        if match:
            self.count, self._latest = int(match[1]), blocks
        return bool(match)

    def _count_each(self, blocks: bytes) -> None:
        if events := [block for block in blocks.split(b"\n\n") if block[:5] == b"data:" or _EVENT_FIELD.search(block)]:
            self.count, self._latest = self.count + len(events), events[-1]


def _opens_raw(body: bytearray) -> bool:
    """Report whether a body's first line that counts can no longer be a field, although it may not have ended."""
    first = _FIRST_LINE.match(body)
    head = first[1].replace(b"\n", b":") if first else b""
    return not any(opening.startswith(head) or head.startswith(opening) for opening in _OPENINGS)


Reader = ByteReader | EventReader
