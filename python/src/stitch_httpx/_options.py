"""What the caller has asked for, and what it is told."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Reconnect:
    """An answer has been resumed."""

    run: str | None
    """The run's id in the relay's log. It is safe to show."""
    attempts: int
    """The requests that this took."""
    outage: float
    """The seconds since the drop."""


@dataclass(frozen=True)
class FailedStop:
    """A run may still be at work, although its caller has left."""

    run: str | None
    """The run's id in the relay's log, if the answer had its headers."""
    status: int | None
    """The status of the last answer to the stop, if there was one."""


@dataclass(frozen=True)
class Options:
    relayed: bool
    stop_on_close: bool
    max_outage: float
    on_reconnect: Callable[[Reconnect], object] | None
    on_stop_failed: Callable[[FailedStop], object] | None
