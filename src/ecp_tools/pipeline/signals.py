"""Names the signals that stop a run, and holds them back while the pool of workers is in use."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
]


@contextmanager
def stop_signals_held() -> Iterator[None]:
    """Deliver these signals only after the block.

    The exception of a handler is dropped within a fork, and can leave a thread's lock held.
    """
    if sys.platform == "win32":
        yield
        return
    held_before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, held_before)


def reset_stop_signals() -> None:
    """In a new worker, leave Ctrl-C and a hang-up to the parent, and end at SIGTERM."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL if number is signal.SIGTERM else signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
