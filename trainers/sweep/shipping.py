"""Taking a plant's files to workers on other machines."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from shield.errors import ShieldError
from shield.sim.config import Config
from shield.sim.user_code import written_path

MAX_BYTES, MAX_FILES = 64 * 2**20, 10_000
# A folder with one of these is an environment, a run or a sweep, and no part of a plant.
_MARKS = {"pyvenv.cfg", "conda-meta", "run.json", "sweep.json"}
_UNPACKED: dict[str, tempfile.TemporaryDirectory[str]] = {}


class Parcel(NamedTuple):
    name: str
    files: dict[str, bytes]
    config_folder: str
    """Like the files' names, a path from the parcel's root."""


def pack(configs: Iterable[Config], code: Path) -> Parcel:
    """The folders of the files that the configs name, whole, since a plant may import or read its neighbours."""
    named = set()
    for name, file in (each for config in configs for each in config.code_files(code).items()):
        written = Path(written_path(name))
        if written.is_absolute() or os.path.normpath(code / written) != str(file):
            raise ShieldError(f"{name} cannot be sent to a cluster. Name it from the config, and not through a link.")
        named.add(file)
    folders = {file.parent for file in named}
    root, files, size = Path(os.path.commonpath([code, *folders])), dict[str, bytes](), 0
    for path in (*named, *(file for folder in sorted(folders) for file in _files_under(folder))):
        name = path.relative_to(root).as_posix()
        if name in files:
            continue
        size += path.stat().st_size
        if size > MAX_BYTES or len(files) == MAX_FILES:
            raise ShieldError(
                f"The plant's folder is too large to send to a cluster: at {path}, it passes {MAX_BYTES // 2**20} MB "
                f"or {MAX_FILES:,} files. Give the plant a folder of its own."
            )
        files[name] = path.read_bytes()
    return Parcel(uuid.uuid4().hex, files, code.relative_to(root).as_posix())


def unpack(parcel: Parcel) -> Path:
    """The config's folder. It lasts as long as this process, and so as long as the modules imported from it."""
    if parcel.name not in _UNPACKED:
        folder = tempfile.TemporaryDirectory(prefix="shield-plant-")
        Path(folder.name, parcel.config_folder).mkdir(parents=True, exist_ok=True)
        for name, data in parcel.files.items():
            path = Path(folder.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        _UNPACKED[parcel.name] = folder
    return Path(_UNPACKED[parcel.name].name, parcel.config_folder)


def _files_under(top: Path) -> Iterator[Path]:
    """Hidden files stay behind, as secrets are often kept in them."""
    for folder, inner, names in os.walk(top):
        if Path(folder) != top and _MARKS & {*inner, *names}:
            inner.clear()
            continue
        inner[:] = [name for name in inner if not name.startswith(".") and name != "__pycache__"]
        yield from (path for name in names if not name.startswith(".") and (path := Path(folder, name)).is_file())
