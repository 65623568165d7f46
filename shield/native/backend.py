"""Running a shield as compiled C."""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np

from shield.arrays import Array
from shield.native.library import compiled_library
from shield.runtime import Shield
from shield.slot import layouts


class NativeBackend:
    def __init__(self, guard: Shield) -> None:
        self._inputs, self._outputs = layouts(guard.manifest)
        path = str(compiled_library(guard))
        # One decision keeps the GIL, since getting it back from a busy thread would take milliseconds.
        self._one_row, self._many_rows = ctypes.PyDLL(path).decide, ctypes.CDLL(path).decide
        self._one_row.restype = self._many_rows.restype = None
        tensors = [(name, ctypes.c_char_p) for name in self._inputs | self._outputs]
        self._batch = type("Batch", (ctypes.Structure,), {"_fields_": [("rows", ctypes.c_int64), *tensors]})

    def run(self, inputs: dict[str, Array]) -> list[Array]:
        count = len(inputs["observation"])
        results = [np.empty((count, *row), code) for code, row in self._outputs.values()]
        if count:
            # Bytes are contiguous, and give their address faster than an array does.
            given = [
                (inputs[name] if name in inputs else np.zeros((count, *row), code)).tobytes()
                for name, (code, row) in self._inputs.items()
            ]
            addresses = [ctypes.addressof(ctypes.c_char.from_buffer(result.data)) for result in results]
            self._many_rows(ctypes.byref(self._batch(count, *given, *addresses)))
        return results

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Callable[[], object]:
        addresses = [array.ctypes.data for array in (inputs | outputs).values()]
        return partial(self._one_row, ctypes.byref(self._batch(1, *addresses)))
