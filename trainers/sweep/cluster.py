"""Starting Ray on this machine, or joining a cluster."""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from shield.errors import ShieldError

_OBJECT_STORE_BYTES = 512 * 2**20
_SECONDS_TO_ANSWER = 10
# Under `uv run`, Ray would send the whole working folder to its workers, and have them install the project again.
_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}


@contextmanager
def private_ray(**options: Any) -> Iterator[Any]:
    """Ray for this process alone: on the loopback address, behind a token, and in touch with no other host.

    Ray reads some of these variables as it is imported, so nothing may have imported it yet.
    """
    variables = _ALWAYS | {
        # Despite its name, this keeps Ray to the loopback address on every system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    homes = {name: os.environ.get(name, str(Path.home())) for name in ("HOME", "USERPROFILE")}
    with mock.patch.dict(os.environ, variables), tempfile.TemporaryDirectory() as home:
        import ray

        # Even with usage reporting off, Ray asks three clouds' metadata services where it is, unless it finds this.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with mock.patch.dict(os.environ, dict.fromkeys(homes, home)):
            ray.init(
                "local",
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                runtime_env={"env_vars": homes},
                logging_level=logging.ERROR,
                **options,
            )
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def joined_ray(address: str) -> Iterator[Any]:
    with mock.patch.dict(os.environ, _ALWAYS):
        import ray

    try:
        if address != "auto":
            # Ray itself would go on trying for minutes.
            parts = urlsplit(address if "//" in address else f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError("Expected host:port, ray://host:port or auto")
            socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_ANSWER).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ShieldError(f"Cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()
