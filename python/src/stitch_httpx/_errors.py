"""The error of an answer that cannot be completed."""

from typing import Literal

from ._library import mixed

Reason = Literal["gone", "stopped", "refused", "exhausted", "too-large"]

_EXPLANATIONS: dict[Reason, str] = {
    "gone": "the run failed, or the relay no longer has it",
    "stopped": "the run was stopped",
    "refused": "a resume was refused",
    "exhausted": "there was no progress for max_outage",
    "too-large": "an event is too large",
}


class PartialStreamError(Exception):
    """An answer has ended early. It is also a TransportError of the client's library."""

    reason: Reason
    status: int | None
    """The status of the last answer to a resume, if there was one."""
    run: str | None
    """The run's id in the relay's log. It is safe to show."""

    def __reduce__(self) -> tuple[object, ...]:
        # Process pools pickle errors, and pickle cannot find a mixed class by its name.
        if type(self) is PartialStreamError:
            return PartialStreamError, self.args, vars(self)
        return partial_error, (type(self).__bases__[-1], self.reason, self.status, self.run)


def partial_error(base: type, reason: Reason, status: int | None, run: str | None) -> PartialStreamError:
    detail = f" (status {status})" if status else ""
    error = mixed(PartialStreamError, base)(f"the stream is partial: {_EXPLANATIONS[reason]}{detail}")
    error.reason, error.status, error.run = reason, status, run
    return error
