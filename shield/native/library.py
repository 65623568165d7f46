"""Compiling a shield's C once, into the user's own cache folder."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import platformdirs

from shield.errors import ShieldError
from shield.files import write_atomically
from shield.runtime import Shield

_NAME = "shield"
_FLAGS = "-std=c99", "-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fPIC"


def compiled_library(guard: Shield) -> Path:
    folder, key = _cache_folder(), _key(guard)
    # A library's name ends in its own digest. Loading a damaged one could crash, or decide wrongly.
    for path in folder.glob(f"{key}-*.so"):
        if path.stem.endswith(_digest(path.read_bytes())):
            return path
    library = _build(guard, folder)
    path = folder / f"{key}-{_digest(library)}.so"
    write_atomically(path, library)
    return path


def _cache_folder() -> Path:
    folder = platformdirs.user_cache_path("controller-shield")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ShieldError(f"The native backend cannot make its cache folder {folder}: {error.strerror}.") from error
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise ShieldError(f"Others can write to {folder}, so no code is loaded from it. Make it yours, with mode 700.")
    return folder


def _key(guard: Shield) -> str:
    """Machines that share a home folder may differ in their processors."""
    processor = platform.machine(), np.show_config(mode="dicts")["SIMD Extensions"]
    recipe = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.*"))]
    return _digest(b"".join([guard.manifest.checksum.encode(), repr(processor).encode(), *recipe]))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _build(guard: Shield, cache: Path) -> bytes:
    try:
        compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise ShieldError(f"The variable CC is not a command: {error}.") from error
    if not shutil.which(compiler[0]):
        raise ShieldError(
            f"The native backend needs a C compiler, and found no '{compiler[0]}'. Install gcc or clang, "
            "or name one in the variable CC. The default backend needs none."
        )
    # Imported late, because the generator takes a second to load.
    from shield.native.sources import c_files, render

    with tempfile.TemporaryDirectory(dir=cache) as folder:

        def run(*command: str) -> None:
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
            if result.returncode:
                said = (result.stderr + result.stdout).strip()[-2000:]
                raise ShieldError(f"The native backend failed at `{shlex.join(command)}`: {said}")

        for name, text in (c_files(guard, _NAME) | {"batch.c": render("batch.c", guard, _NAME)}).items():
            Path(folder, name).write_text(text)
        run(*compiler, *_FLAGS, "-c", f"{_NAME}.c")
        run(*compiler, f"{_NAME}.o", f"{_NAME}_test.c", "-lm", "-o", "self_test")
        run(str(Path(folder, "self_test")))
        run(*compiler, *_FLAGS, "-shared", f"{_NAME}.o", "batch.c", "-lm", "-o", "library")
        return Path(folder, "library").read_bytes()
