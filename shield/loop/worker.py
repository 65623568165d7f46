"""A user's callable on a thread of its own, so that the loop need never wait for it."""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

_log = logging.getLogger("shield")
_STOP = object()


class Worker:
    """The thread is a daemon, since a call that hangs cannot be stopped."""

    def __init__(self, name: str, function: Callable[[Any], Any], done: Callable[[], None] = lambda: None) -> None:
        self._name, self._function, self._done = name, function, done
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._asked = self._answered = self.errors = 0
        self.answer: Any = None
        self.failed = False
        """Whether the last call raised."""
        self._thread = threading.Thread(target=self._serve, name=f"shield {name}", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        return self._asked - self._answered

    def ask(self, argument: Any) -> None:
        self._asked += 1
        self._requests.put(argument)

    def close(self, seconds: float = 0) -> None:
        self._requests.put(_STOP)
        self._thread.join(seconds)

    def _serve(self) -> None:
        while (argument := self._requests.get()) is not _STOP:
            try:
                self.answer, self.failed = self._function(argument), False
            # sys.exit() in a controller is just one more way to fail.
            except BaseException as error:
                self.failed, self.errors = True, self.errors + 1
                if self.errors == 1:
                    # On yet another thread, as a log may be slow.
                    threading.Thread(target=self._report, args=(error,), daemon=True).start()
            self._answered += 1
            self._done()

    def _report(self, error: BaseException) -> None:
        _log.warning(
            "The %s failed, and any further errors are only counted. %s: %s", self._name, type(error).__name__, error
        )
