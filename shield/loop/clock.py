"""All of the loop's contact with time."""

import time
from queue import Empty, SimpleQueue


class Clock:
    """Real time. To run the loop in simulated time, override both methods."""

    def now(self) -> float:
        return time.monotonic()

    def wait(self, until: float, wake_ups: "SimpleQueue[None]", answer_due: bool) -> None:
        """Return at `until`, or on taking a wake-up. `answer_due` says that a sensor or controller is at work."""
        try:
            wake_ups.get(timeout=max(until - self.now(), 0))
        except Empty:
            return
