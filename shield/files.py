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


def check_destination(out: Path, overwrite: bool, example: str, option: str = "--out") -> None:
    if out.is_dir():
        raise ShieldError(f"{out} is a folder. Give {option} a file name, such as {example}.")
    if os.path.lexists(out) and not overwrite:
        raise ShieldError(f"{out} already exists. Replace it with --overwrite, or choose another {option}.")
    parent = next(parent for parent in out.resolve().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise ShieldError(f"Cannot write {out}: {parent} is not a folder that can be written to.")


def write_files(files: dict[Path, bytes], overwrite: bool, option: str = "--out") -> None:
    """A command's results. None is written unless all may be."""
    for path in files:
        check_destination(path, overwrite, f"result{path.suffix}", option)
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)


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
