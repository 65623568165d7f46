"""Finding, reading and writing files."""

import importlib.resources
import os
import secrets
from pathlib import Path

from shield.errors import ShieldError, suggest

MAX_MODEL_BYTES = 256 * 2**20


def locate(name: str | os.PathLike[str], package: str, suffix: str) -> Path:
    """The file that `package` ships under a bare name, or else the path itself."""
    folder = Path(str(importlib.resources.files(package)))
    shipped = {path.stem: path for path in sorted(folder.glob(f"*{suffix}"))}
    if isinstance(name, str) and name in shipped:
        return shipped[name]
    if not Path(name).exists():
        raise ShieldError(f"'{name}' is neither a file nor a shipped name. {suggest(name, shipped)}")
    return Path(name)


def read_limited(path: Path, limit: int) -> bytes:
    if not path.is_file():
        raise ShieldError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if path.stat().st_size > limit:
        raise ShieldError(f"{path} is larger than the limit of {limit:,} bytes.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise ShieldError(f"Cannot read {path}: {error.strerror}.") from error


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash, `path` holds either its old content or all of `data`."""
    partial = path.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
