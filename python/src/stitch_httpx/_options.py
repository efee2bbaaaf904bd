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
class Options:
    relayed: bool
    stop_on_close: bool
    max_outage: float
    on_reconnect: Callable[[Reconnect], object] | None
