"""Makes an httpx or httpx2 client resume the streams of a Stitch relay."""

import inspect
from collections.abc import Callable
from typing import Protocol, TypeVar

from ._client import install
from ._errors import PartialStreamError
from ._options import FailedStop, Options, Reconnect

__all__ = ["FailedStop", "PartialStreamError", "Reconnect", "resuming"]


class _Client(Protocol):
    """Stands for the four client types, of which a user may have only two."""

    @property
    def build_request(self) -> Callable[..., object]: ...


_C = TypeVar("_C", bound=_Client)


def resuming(
    client: _C,
    *,
    relayed: bool = False,
    stop_on_close: bool = True,
    max_outage: float = 300.0,
    on_reconnect: Callable[[Reconnect], object] | None = None,
    on_stop_failed: Callable[[FailedStop], object] | None = None,
) -> _C:
    """Make a Client or AsyncClient resume a relay's answers, and return it.

    The body of such an answer reaches its end, or raises PartialStreamError
    after the last whole event. Other responses are left untouched. A second
    call on the same client replaces the options of the first.

    Args:
        client: A client of httpx or httpx2. It is changed in place.
        relayed: The client talks to a relay, so a POST that is cut before
            its headers can find its run again.
        stop_on_close: Leaving an answer before its end stops the run.
        max_outage: The seconds to go on trying without progress.
        on_reconnect: Is called each time that an answer has been resumed.
        on_stop_failed: Is called if a stop was refused, or did not get
            through in 30 s. It may be called on another thread.
    """
    if not max_outage >= 0:
        raise ValueError(f"max_outage must be 0 or more seconds, not {max_outage!r}")
    for name, hook in {"on_reconnect": on_reconnect, "on_stop_failed": on_stop_failed}.items():
        if hook is not None and (not callable(hook) or inspect.iscoroutinefunction(hook)):
            raise TypeError(f"{name} must be a plain function, also for an AsyncClient")
    install(client, Options(relayed, stop_on_close, max_outage, on_reconnect, on_stop_failed))
    return client
