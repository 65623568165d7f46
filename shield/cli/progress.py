"""Progress on standard error, with an estimate of the time left."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_BAR = 24


def clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02d}"


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function of the share done. A terminal gets one live line, and a log a line every 10%."""
    live = sys.stderr.isatty()
    first: tuple[float, float] | None = None
    shown = 0

    def show(done: float) -> None:
        nonlocal first, shown
        first = first or (time.monotonic(), done)
        # The rate is taken since the first call, so that it is right for a resumed run too.
        elapsed, gained = time.monotonic() - first[0], done - first[1]
        stage = int(done * (200 if live else 10) + 1e-9)
        if stage <= shown or gained <= 0:
            return
        shown = stage
        bar = ("#" * round(done * _BAR)).ljust(_BAR, ".")
        line = (
            f"{label} [{bar}] {done:4.0%}  {clock(elapsed)} elapsed, about {clock(elapsed / gained * (1 - done))} left"
        )
        print(f"\r{line} " if live else line, end="" if live else "\n", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if live and shown:
            print(file=sys.stderr)
