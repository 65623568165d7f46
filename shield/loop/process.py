"""A controller in a process of its own, where it can neither hold our GIL nor take us down with it."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from shield.errors import ShieldError

_MOST_SECONDS_TO_START = 120


class ControllerProcess:
    def __init__(self, controller: Callable[[Any], Any]) -> None:
        # A fork would copy locks that other threads hold.
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), name="shield controller", daemon=True)
        self._process.start()
        theirs.close()
        try:
            # Not sent with the start, which would wait for good if a large one met a child that had died.
            self._connection.send(controller)
            if self._connection.poll(_MOST_SECONDS_TO_START) and self._connection.recv():
                return
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            self.close()
            raise ShieldError(
                f"The controller cannot be sent to its own process ({error}). "
                "Give a function, or an object of a class, that is defined at the top level of a module."
            ) from error
        except (EOFError, ConnectionError):
            pass
        self.close()
        raise ShieldError(
            "The controller's process did not start. It imports your main module, "
            'so run the loop under `if __name__ == "__main__":`.'
        )

    def __call__(self, observation: Any) -> Any:
        self._connection.send(observation)
        action, error = self._connection.recv()
        if error is not None:
            raise RuntimeError(error)
        return action

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(connection: Connection) -> None:
    # Ctrl-C reaches the whole process group, and it is the loop that decides when to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    controller = connection.recv()
    connection.send(True)
    with suppress(EOFError, BrokenPipeError):
        while True:
            observation = connection.recv()
            try:
                connection.send((controller(observation), None))
            except (Exception, SystemExit) as error:
                connection.send((None, repr(error)))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
