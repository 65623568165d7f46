"""The flight recorder: a ring of the latest ticks, which another thread copies to a file."""

import logging
import os
import threading
from pathlib import Path

import numpy as np

from shield.errors import ShieldError
from shield.loop.recording import MAX_BYTES, Header, Recording, Tick

_SECONDS_BETWEEN_WRITES, _MOST_SECONDS_TO_CLOSE = 0.25, 5.0
# A row is copied with the GIL held, so that it is whole. Few at a time keep that brief.
_BYTES_AT_A_TIME = 2**16


class Recorder:
    def __init__(self, header: Header, capacity: int) -> None:
        kind = header.row_type()
        if not 1 <= capacity <= MAX_BYTES // kind.itemsize:
            raise ShieldError(f"history must be from 1 to {MAX_BYTES // kind.itemsize:,} ticks, not {capacity}.")
        # A bytearray touches its pages now, and not in the loop.
        self._header, self._bytes = header, bytearray(capacity * kind.itemsize)
        self._ring = np.frombuffer(self._bytes, kind)
        self._rows_at_a_time = 1 + _BYTES_AT_A_TIME // kind.itemsize
        self._added = self._written = self.errors = 0
        self._closing = threading.Event()
        self._writer: threading.Thread | None = None

    def add(self, tick: Tick) -> None:
        self._ring[self._added % len(self._ring)] = tick
        self._added += 1

    def recording(self) -> Recording:
        rows = np.empty(min(self._added, len(self._ring)), self._ring.dtype)
        copy, step = rows.view(np.uint8), self._ring.itemsize * self._rows_at_a_time
        for start in range(0, len(copy), step):
            copy.data[start : start + step] = self._bytes[start : min(start + step, len(copy))]
        return Recording.of(self._header, rows)

    def open(self, path: Path) -> None:
        try:
            with path.open("xb") as file:
                start = file.write(self._header.model_dump_json().encode() + b"\n")
        except OSError as error:
            raise ShieldError(f"Cannot begin a recording at {path}: {error.strerror}.") from error
        self._writer = threading.Thread(target=self._keep_writing, args=(path.resolve(), start), daemon=True)
        self._writer.start()

    def close(self) -> None:
        self._closing.set()
        if self._writer is not None:
            self._writer.join(_MOST_SECONDS_TO_CLOSE)

    def _keep_writing(self, path: Path, start: int) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_SECONDS_BETWEEN_WRITES)
            try:
                self._write_new_rows(path, start)
            except OSError as error:
                self.errors += 1
                if self.errors == 1:
                    logging.getLogger("shield").warning("Cannot write %s: %s. Trying on.", path, error.strerror)

    def _write_new_rows(self, path: Path, start: int) -> None:
        size, capacity, end = self._ring.itemsize, len(self._ring), self._added
        written = max(self._written, end - capacity)
        with path.open("r+b") as file:
            while written < end:
                first = written % capacity
                rows = min(end - written, capacity - first, self._rows_at_a_time)
                file.seek(start + first * size)
                file.write(self._bytes[first * size : (first + rows) * size])
                written += rows
            file.flush()
            os.fsync(file.fileno())
        self._written = written
