"""The error that users can act on, and help with wording it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_FROM_EXTRAS = {
    *("emx_onnx_cgen", "filelock", "gymnasium", "jinja2", "loky", "numba", "onnx", "platformdirs", "ray", "ruamel"),
    *("charset_normalizer", "h5py", "matplotlib", "minari", "polars", "torch"),
}


class ShieldError(ValueError):
    """Bad input, or a job that cannot be done. The message names the cause and what to try."""


def suggest(word: object, choices: Iterable[object]) -> str:
    """The nearest valid choice, if one is near, and then all of them."""
    names = {str(choice).lower(): str(choice) for choice in choices}
    nearest = difflib.get_close_matches(str(word).lower(), names, n=1)
    hint = f"Did you mean '{names[nearest[0]]}'? " if nearest else ""
    return f"{hint}Valid: {', '.join(names.values())}."


def missing_extra(module: str | None, extra: str) -> ShieldError:
    return ShieldError(
        f"This needs {module}, which comes with the '{extra}' extra. "
        f'Install it with: pip install "controller-shield[{extra}]"  '
        f'(from a checkout: pip install ".[{extra}]")'
    )


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in _FROM_EXTRAS:
            raise
        raise missing_extra(module, extra) from error
