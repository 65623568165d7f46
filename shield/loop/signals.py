"""Putting off a signal to stop until the emergency action is out."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# Launchers and service managers send signals in pairs.
_SECONDS_OF_GRACE = 1.0


@contextmanager
def deferred_signals(stop: Callable[[], None]) -> Iterator[None]:
    """A signal calls `stop`, and takes its usual course after the block. One that follows much later does not wait."""
    in_main = threading.current_thread() is threading.main_thread()
    usual = {each: signal.getsignal(each) for each in _STOPPING if in_main}
    usual = {each: handler for each, handler in usual.items() if handler not in (signal.SIG_IGN, None)}
    caught: list[tuple[int, float]] = []

    def let_through(number: int | None) -> None:
        for each, handler in usual.items():
            signal.signal(each, handler)
        if number is not None:
            caught.clear()
            signal.raise_signal(number)

    def defer(number: int, frame: FrameType | None) -> None:
        caught.append((number, time.monotonic()))
        stop()
        if time.monotonic() - caught[0][1] > _SECONDS_OF_GRACE:
            let_through(number)

    for each in usual:
        signal.signal(each, defer)
    try:
        yield
    except Exception:
        # The signal may end the process before anyone sees this.
        if caught:
            logging.getLogger("shield").exception("The loop failed while it was stopping.")
        raise
    finally:
        let_through(caught[0][0] if caught else None)
