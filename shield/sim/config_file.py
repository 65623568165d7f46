"""Reading a config from YAML and `--set`, with errors that point at the line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from shield.errors import ShieldError
from shield.files import locate, read_limited
from shield.sim.config import Config, KeyProblem

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000


def load_config(name: str | Path, settings: Sequence[str] = ()) -> tuple[Config, Path]:
    """The config at a path or shipped name, and the folder in which its `file.py:name` are found."""
    path = _locate(name)
    source = read_limited(path, MAX_BYTES)
    given = parse_yaml(source, str(name))
    if not isinstance(given, dict):
        raise ShieldError(f"{name} holds no config. Expected keys such as `system:` and `constraints:`.")
    return _validate(given, settings, str(name), _yaml().compose(source)), path.resolve().parent


def is_shipped(name: str | Path) -> bool:
    return _locate(name) != Path(name)


def _locate(name: str | Path) -> Path:
    return locate(name, "shield.configs", ".yaml")


def change_config(config: Config, settings: Sequence[str]) -> Config:
    return _validate(config.model_dump(mode="json"), settings, "The run's config", None)


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)


def parse_yaml(source: bytes | str, name: str) -> Any:
    try:
        _check_size(source, name)
        return _yaml().load(source)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = " ".join(filter(None, [error.context, error.problem])).partition(" with value")[0]
        hint = " Indent with spaces, not tabs." if "\\t" in problem else ""
        if isinstance(source, bytes) and "\N{NO-BREAK SPACE}".encode() in source:
            hint += " The file has no-break spaces; make them ordinary ones."
        raise ShieldError(f"{name}, line {mark.line + 1}: {problem}.{hint}") from error
    except YAMLError as error:
        raise ShieldError(f"{name} is not text in UTF-8: {' '.join(str(error).split())}") from error
    except (TypeError, ValueError) as error:
        if isinstance(error, ShieldError):
            raise
        raise ShieldError(f"{name} holds a value that YAML cannot read: {error}") from error


def _check_size(source: bytes | str, name: str) -> None:
    """Count the values with aliases written out, before anything is built from them."""
    total = 0
    anchors: dict[str, int] = {}
    opened: list[tuple[str, int]] = []
    for event in _yaml().parse(source):
        if isinstance(event, events.AliasEvent):
            # An alias inside its own anchor has no end.
            total += MAX_VALUES if event.anchor in dict(opened) else anchors.get(event.anchor, 1)
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = total - before
        total += 1
        if len(opened) > MAX_DEPTH or total > MAX_VALUES:
            raise ShieldError(f"{name} is past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values.")


def _apply(given: dict[Any, Any], setting: str) -> list[str]:
    key, equals, text = setting.partition("=")
    path = key.strip().split(".")
    if not equals or not all(path):
        raise ShieldError(f"--set takes key=value, such as claim.horizon=500; got '{setting}'.")
    section = given
    for part in path[:-1]:
        if section.get(part) is None:
            section[part] = {}
        section = section[part]
        if not isinstance(section, dict):
            raise ShieldError(f"--set {key}: '{part}' has no keys inside it.")
    # An index is a number in the file and text on the command line.
    last = next((known for known in section if str(known) == path[-1]), path[-1])
    section[last] = parse_yaml(text, f"--set {key}")
    return path


def _validate(given: dict[Any, Any], settings: Sequence[str], name: str, tree: nodes.Node | None) -> Config:
    changed = [_apply(given, setting) for setting in settings]
    try:
        config = Config.model_validate(given)
    except ValidationError as error:
        raise ShieldError("\n".join(_explain(e, name, tree, changed) for e in error.errors())) from error
    return config


def _explain(error: ErrorDetails, name: str, tree: nodes.Node | None, changed: list[list[str]]) -> str:
    cause = error.get("ctx", {}).get("error")
    inner = cause.path if isinstance(cause, KeyProblem) else ()
    path = [str(part) for part in (*error["loc"], *inner)]
    if cause is not None:
        message = str(cause)
    elif error["type"] == "missing":
        message = "This key is missing."
    elif error["type"] == "model_type":
        message = f"Expected keys, indented under it; got {error['input']!r}."
    else:
        message = f"{error['msg']}; got {str(error['input'])[:60]}."
    if any(setting[: len(path)] == path or path[: len(setting)] == setting for setting in changed):
        name = "--set"
    elif line := _line_of(path, tree):
        name = f"{name}, line {line}"
    return f"{name}: {'.'.join(path)}: {message}"


def _line_of(path: list[str], node: nodes.Node | None) -> int | None:
    """The line of the deepest key of `path` that the file has."""
    line = None
    for part in path:
        entries = node.value if isinstance(node, nodes.MappingNode) else []
        key, node = next((entry for entry in entries if entry[0].value == part), (None, None))
        if key is not None:
            line = key.start_mark.line + 1
    return line
