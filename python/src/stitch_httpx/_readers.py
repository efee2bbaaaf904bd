"""The two kinds of answer. A reader takes what arrives, keeps the place, and returns what the caller may have."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _wire as wire

if TYPE_CHECKING:
    from httpx import Response

MAX_EVENT_SIZE = 64 << 20


class ByteReader:
    header = wire.OFFSET
    too_large = False
    at_done = False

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
    header = wire.CURSOR

    def __init__(self, place: wire.Place) -> None:
        self.stream, self.count = place.stream, place.count
        self.ended = False
        self.at_done = False  # The latest event's data is [DONE].
        self._after_cr = False
        self._line = bytearray()
        self._block = _Block()

    @property
    def too_large(self) -> bool:
        return len(self._block.lines) + len(self._line) > MAX_EVENT_SIZE

    def start(self, response: Response) -> None:
        self._after_cr = False
        self._line.clear()
        self._block = _Block()

    def feed(self, chunk: bytes) -> bytes:
        ready = bytearray()
        for line in self._whole_lines(chunk):
            block = self._block
            if not line:
                ready += block.lines + b"\n"
                if block.is_event:
                    self.count += 1
                    self.at_done = block.is_done
                self._block = _Block()
            elif line.startswith(b":"):
                (block.lines or ready).extend(line + b"\n")
                if line == f":end {self.stream}.{self.count}".encode():
                    self.ended = True
                    break
            else:
                block.add(line)
        return bytes(ready)

    def rest(self) -> bytes:
        """Return the text that is still held, unless it is part of an event."""
        block, self._block = self._block, _Block()
        return b"" if block.is_event or block.has_id else bytes(block.lines)

    def _whole_lines(self, chunk: bytes) -> list[bytes]:
        # The caller gets LF alone, so that no drop can fall between a CR and its LF.
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        *lines, tail = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += tail
        return lines


class _Block:
    """The lines since the last blank one."""

    def __init__(self) -> None:
        self.lines = bytearray()
        self.is_event = self.is_done = self.has_id = self._has_data = False

    def add(self, line: bytes) -> None:
        self.lines += line + b"\n"
        name, _, value = line.partition(b":")
        if name == b"data":
            self.is_done = not self._has_data and value in (b" [DONE]", b"[DONE]")
            self.is_event = self._has_data = True
        elif name == b"event":
            self.is_event = True
        elif name == b"id":
            self.has_id = True


Reader = ByteReader | EventReader
