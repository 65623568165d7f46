"""The header, the source and the self-test of a shield in C."""

import math
import re
from typing import Any

import jinja2
import numpy as np

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.decision import Decisions, Reason
from shield.errors import ShieldError
from shield.native.cases import varied_inputs
from shield.native.graph_code import graph_code
from shield.runtime import Shield

_CANDIDATES, _CASES_FOR_EACH_REASON = 4000, 12
_VALUE_TOLERANCE, _ACTION_TOLERANCE = 1e-4, 1e-4
_NUDGE, _NUDGES = 1e-5, 8
# With one of these names, NAME.h would hide a header that the source includes.
_STANDARD_HEADERS = {"features", "float", "limits", "math", "stdbool", "stddef", "stdint", "stdio", "string"}


def c_name(file_name: str) -> str:
    """A file's name as the prefix of C identifiers."""
    name = re.sub(r"[^a-z0-9]+", "_", file_name.lower()).strip("_")[:40]
    return name if name[:1].isalpha() and name not in _STANDARD_HEADERS else f"shield_{name}".rstrip("_")


def c_files(guard: Shield, name: str) -> dict[str, str]:
    """The text of each file, by its name."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name) or name.lower() in _STANDARD_HEADERS:
        raise ShieldError(
            f"'{name}' cannot name C code. Use a letter, then letters, digits or _, and no standard header's name."
        )
    return {
        f"{name}.h": render("header.h", guard, name),
        f"{name}.c": render("source.c", guard, name, graph=graph_code(guard.data)),
        f"{name}_test.c": render("test.c", guard, name, cases=_recorded_cases(guard), tolerances=_tolerances(guard)),
    }


def render(template: str, guard: Shield, name: str, **more: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("shield.native", ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"comment": _comment, "literal": _literal}
    manifest = guard.manifest
    return templates.get_template(f"{template}.jinja").render(
        manifest=manifest,
        name=name,
        NAME=name.upper(),
        reasons=Reason,
        action_type="float" if isinstance(manifest.actions, ContinuousActions) else "int64_t",
        has_parts=bool(manifest.actions.row),
        value_tolerance=_VALUE_TOLERANCE,
        **more,
    )


def _comment(text: str) -> str:
    """Without *, /, \\, ? and line ends, no text can end a comment, continue a line or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9 _.,:+=()\[\]-]", "_", text)


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(map(_literal, value)) + "}"
    if isinstance(value, int):
        return "INT64_MIN" if value == -(2**63) else str(value)
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"


def _tolerances(guard: Shield) -> list[float]:
    space = guard.manifest.actions
    if isinstance(space, ContinuousActions):
        return (2 * _ACTION_TOLERANCE * space.scale()[1]).tolist()
    return [0.0] * math.prod(space.row)


def _recorded_cases(guard: Shield) -> list[list[Any]]:
    """onnxruntime's decisions for each reason, but none that another machine's rounding could change."""
    observations, actions, memory = varied_inputs(guard.manifest, _CANDIDATES, seed=0)
    decisions = guard.filter_batch(observations, actions, memory)
    firm, rng = np.ones(_CANDIDATES, dtype=bool), np.random.default_rng(0)
    if guard.manifest.observations.kind == "box":
        low, high = guard.manifest.observations.bounds()
        for nudge in _NUDGE * (high - low) * rng.uniform(-1, 1, (_NUDGES, len(low))):
            firm &= _alike(guard, decisions, guard.filter_batch(observations + nudge, actions, memory))
    if guard.threshold > 0 and not isinstance(guard.manifest.actions, ContinuousActions):
        # No nudge parts two actions that do the same, or moves a point that is clipped to a corner.
        values = np.sort(guard.values(observations.clip(*guard.manifest.observations.bounds()), memory), axis=1)
        tied = np.isclose(values[:, 1:], values[:, :-1], rtol=0, atol=_NUDGE).any(axis=1)
        firm &= ~tied | np.isin(decisions.reason, (Reason.PASSED, Reason.INVALID_OBSERVATION))
    rows = np.hstack([np.flatnonzero(firm & (decisions.reason == each))[:_CASES_FOR_EACH_REASON] for each in Reason])
    applied = decisions.action.reshape(_CANDIDATES, -1)
    columns = observations, actions, memory, applied, decisions.value, decisions.reason, decisions.memory
    return [[column[row].tolist() for column in columns if column is not None] for row in rows]


def _alike(guard: Shield, first: Decisions, second: Decisions) -> Array:
    apart = np.abs(first.action - second.action).reshape(len(first.action), -1)
    return (first.reason == second.reason) & (apart <= 5 * np.array(_tolerances(guard))).all(axis=1)
