"""Putting off a signal to stop until the emergency action is out."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def deferred_signals(stop: Callable[[], None]) -> Iterator[None]:
    """A signal calls `stop`, and takes its usual course after the block. A second one does not wait."""
    in_main = threading.current_thread() is threading.main_thread()
    usual = {each: signal.getsignal(each) for each in _STOPPING if in_main}
    usual = {each: handler for each, handler in usual.items() if handler not in (signal.SIG_IGN, None)}
    caught: list[int] = []

    def restore() -> None:
        for each, handler in usual.items():
            signal.signal(each, handler)

    def defer(number: int, frame: FrameType | None) -> None:
        caught.append(number)
        restore()
        stop()

    for each in usual:
        signal.signal(each, defer)
    try:
        yield
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
