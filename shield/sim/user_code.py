"""Importing and calling a user's `file.py:name`, so that its faults read as messages."""

import hashlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError, suggest
from shield.inputs import as_floats

BATCH_HINT = "\nIt is called on numpy arrays, with one row for each of many states."


def is_reference(text: str) -> bool:
    return text.rpartition(":")[0].endswith(".py")


def written_path(name: str) -> str:
    """The file of a `file.py:name`, as the config writes it. Any other name is a path already."""
    return name.rpartition(":")[0] if is_reference(name) else name


def file_of(reference: str, folder: Path) -> Path:
    path = (folder / reference.rpartition(":")[0]).resolve()
    if not path.is_file():
        raise ShieldError(f"{reference}: there is no file {path}.")
    return path


def load_callable(reference: str, folder: Path) -> Callable[..., Any]:
    with blame(f"Importing {reference}"):
        module = _import(file_of(reference, folder))
    name = reference.rpartition(":")[2].strip()
    if not callable(getattr(module, name, None)):
        defined = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise ShieldError(f"{reference}: the file has no function '{name}'. {suggest(name, defined)}")
    return getattr(module, name)


def _import(path: Path) -> ModuleType:
    source = path.read_bytes()
    # Named by place and content, so that it can neither shadow a real module nor go stale.
    name = f"_shield_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        # Last, so that the file finds its neighbours and none of them shadows a library.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            exec(compile(source, path, "exec"), vars(sys.modules[name]))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def blame(who: str, hint: str = "") -> Iterator[None]:
    """Report an exception in a user's code, with the place. Its NaNs are handled, so need no warning."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ShieldError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = str(Path(__file__).parent.parent) + os.sep
        theirs = [f for f in frames if not f.filename.startswith((ours, sys.prefix, sys.base_prefix))]
        place = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
        raise ShieldError(f"{who} raised {type(error).__name__}{place}: {error}{hint}") from error


def call_batched(function: Callable[..., Any], who: str, *arrays: Array) -> Array:
    """Call on copies, since the function may change its input, and return an array of our own."""
    with blame(who, BATCH_HINT):
        result = function(*(array.copy() for array in arrays))
    if result is None:
        raise ShieldError(f"{who} returned None. It must return an array.")
    return as_floats(result, np.float64, f"result of {who}").copy()
