"""Defines the errors that say why a job could not be done.

A check that merely fails is a result, never an exception.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ecp_tools.model.findings import Finding


class EcpError(Exception):
    """The job could not be done. The message names the place and says what to do next."""


class InvalidInputError(EcpError):
    """The input has errors, listed in `findings`, that would make the result untrustworthy."""

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)


class InvalidValueError(EcpError, ValueError):
    """An argument is out of range or malformed."""


@contextmanager
def explaining_os_errors(attempt: str) -> Iterator[None]:
    """Turn an OSError into an EcpError that reads "cannot {attempt}: {cause}"."""
    try:
        yield
    except OSError as error:
        raise EcpError(f"cannot {attempt}: {error.strerror or error}") from error


def require_number(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Refuse anything but a finite number from `low` to `high`."""
    is_number = isinstance(value, int | float) and low <= value <= high and value != math.inf
    if not is_number or isinstance(value, bool):
        span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise InvalidValueError(f"{name} must be a number {span}; got {value!r}")


def require_count(name: str, value: object, low: int = 0) -> None:
    """Refuse anything but a whole number from `low` up."""
    if not isinstance(value, int) or isinstance(value, bool) or value < low:
        raise InvalidValueError(f"{name} must be a whole number of {low} or more; got {value!r}")
