"""A checksum of the whole file, kept inside it.

It is the SHA-256 of the file's bytes with the checksum's own digits set to zero. So it covers the
manifest as well as the weights, and is checked before any parser sees them.
"""

import hashlib
import re

from shield.errors import ShieldError
from shield.manifest import FORMAT_VERSION

_VERSION = re.compile(rb'"format_version": ?(\d{1,9})')
_DIGITS = re.compile(rb'"checksum": ?"sha256:([0-9a-f]{64})"')


def seal(data: bytes) -> bytes:
    """`data` with its checksum filled in, or no bytes if it has no place for one."""
    found = _DIGITS.search(data)
    if found is None:
        return b""
    before, after = data[: found.start(1)], data[found.end(1) :]
    return before + hashlib.sha256(before + b"0" * 64 + after).hexdigest().encode() + after


def verify(data: bytes, name: str) -> None:
    version = _VERSION.search(data)
    if version is None:
        raise ShieldError(
            f"{name} has no shield manifest: it is not a shield file, or it is damaged or cut short. "
            "Copy or export it again."
        )
    if int(version[1]) > FORMAT_VERSION:
        raise ShieldError(
            f"{name} has format version {int(version[1])}, newer than the {FORMAT_VERSION} that this "
            "release reads. Upgrade controller-shield."
        )
    if seal(data) != data:
        raise ShieldError(
            f"{name} does not match its checksum: it was damaged, cut short or edited after export. "
            "Copy or export it again."
        )
