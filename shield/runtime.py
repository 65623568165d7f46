"""Loading a shield file and asking it. Every decision is made by the file's graph."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from shield import checksum
from shield.arrays import Array
from shield.damage import spend
from shield.decision import Decision, Decisions, Reason
from shield.errors import ShieldError
from shield.files import MAX_MODEL_BYTES, locate, read_limited
from shield.inference import open_session
from shield.inputs import NO_ACTION, as_action_numbers, as_floats
from shield.manifest import METADATA_KEY, Manifest

_REASONS = tuple(Reason)
# Rows for each run of the graph. Small runs stay in the cache, and memory stays flat.
_CHUNK = 2048


class Shield:
    """A safety filter. It keeps no state, so threads may share it; it can be pickled and copied."""

    def __init__(self, data: bytes, name: str = "The shield") -> None:
        """Open the bytes of a shield file. `name` is for error messages."""
        checksum.verify(data, name)
        self._data = data
        self._session = open_session(data, name)
        metadata = self._session.get_modelmeta().custom_metadata_map
        try:
            self.manifest = Manifest.model_validate_json(metadata.get(METADATA_KEY, ""))
        except ValidationError as error:
            raise ShieldError(f"{name} has an invalid manifest: {error}") from error
        self._width = len(self.manifest.observations.names)
        declared = self.manifest.declared_bounds
        self._shape = declared.shape if declared else (self._width,)
        self._outputs = ["safe_action", "value", "reason"] + ["next_memory"] * bool(self.manifest.memory)
        self._numbers = self.manifest.actions.numbers()

    @classmethod
    def load(cls, name: str | os.PathLike[str]) -> "Shield":
        """Open a shipped shield by name, or a file by path."""
        path = locate(name, "shield.policies", ".onnx")
        guard = cls(read_limited(path, MAX_MODEL_BYTES), str(name))
        if guard.manifest.claim is None and not guard.manifest.admits_no_start:
            raise ShieldError(f"{name} carries no measured claim. Make it with `shield export`.")
        return guard

    @property
    def threshold(self) -> float:
        """The least value that passes."""
        return self.manifest.threshold

    def initial_memory(self, count: int | None = None) -> Array | None:
        """The memory at the start of an episode, [k] or [count, k]. None for a file that keeps none."""
        if not self.manifest.memory:
            return None
        start = np.array([column.start for column in self.manifest.memory], dtype=np.float32)
        return start if count is None else np.tile(start, (count, 1))

    def filter(self, observation: ArrayLike, action: ArrayLike, memory: ArrayLike | None = None) -> Decision:
        """Pass or replace one action. A wrong shape raises ValueError; a bad reading gets a reason."""
        proposed = as_action_numbers(action)
        if proposed.ndim:
            raise ShieldError(f"Got an action of shape {proposed.shape}; this shield takes one number.")
        kept = None if memory is None else self._memory(memory, ())[None]
        applied, value, reason, *after = self._run(self._one_row(observation), proposed[None], kept)
        code = reason.item()
        return Decision(applied.item(), code != 0, value.item(), _REASONS[code], after[0][0] if after else None)

    def filter_batch(self, observations: ArrayLike, actions: ArrayLike, memory: ArrayLike | None = None) -> Decisions:
        """`filter` for observations [B, n], actions [B] and memory [B, k]. Rows do not affect each other."""
        rows, proposed = self._rows(observations), as_action_numbers(actions)
        if proposed.shape != (len(rows),):
            raise ShieldError(
                f"Got actions of shape {proposed.shape} for {len(rows)} observations; expected ({len(rows)},)."
            )
        kept = None if memory is None else self._memory(memory, (len(rows),))
        if len(rows) <= _CHUNK:
            results = self._run(rows, proposed, kept)
        else:
            chunks = [slice(start, start + _CHUNK) for start in range(0, len(rows), _CHUNK)]
            parts = [self._run(rows[at], proposed[at], None if kept is None else kept[at]) for at in chunks]
            results = [np.concatenate(part) for part in zip(*parts, strict=True)]
        applied, value, reason, *after = results
        return Decisions(applied, reason != 0, value, reason, *after)

    def filter_every_action(self, observations: ArrayLike, memory: ArrayLike | None = None) -> Decisions:
        """`filter_batch` for each observation with each action in turn: B × actions rows."""
        rows, count = self._rows(observations), len(self._numbers)
        kept = None if memory is None else self._memory(memory, (len(rows),)).repeat(count, 0)
        return self.filter_batch(rows.repeat(count, 0), self._numbers[None].repeat(len(rows), 0).ravel(), kept)

    def values(self, observations: ArrayLike, memory: ArrayLike | None = None) -> Array:
        """The value of every action, [B, actions], for observations [B, n]."""
        return self.filter_every_action(observations, memory).value.reshape(-1, len(self._numbers))

    def fallback(self, observations: ArrayLike, memory: ArrayLike | None = None) -> Array:
        """The replacement action, [B], for observations [B, n]."""
        rows = self._rows(observations)
        return self.filter_batch(rows, np.full(len(rows), NO_ACTION), memory).action

    def wrap(self, controller: Callable[[Any], Any], damaged: Callable[[], bool] | None = None) -> "ShieldedController":
        """A controller that gives `controller`'s action, or its replacement.

        `damaged()` says whether the last step did damage. Without it, a damage budget is not used.
        """
        return ShieldedController(self, controller, damaged)

    def __reduce__(self) -> tuple[type["Shield"], tuple[bytes]]:
        return type(self), (self._data,)

    def __repr__(self) -> str:
        reads, answers = self.manifest.observations.names, self.manifest.actions.names
        return f"Shield(observations={reads}, actions={answers}, threshold={self.threshold:.3g})"

    def _run(self, rows: Array, actions: Array, memory: Array | None) -> list[Array]:
        feed = {"observation": rows, "action": actions}
        return self._session.run(self._outputs, feed if memory is None else feed | {"memory": memory})

    def _memory(self, memory: ArrayLike, batch: tuple[int, ...]) -> Array:
        if not self.manifest.memory:
            raise ShieldError("This shield keeps no memory. Leave `memory` out, or pass None.")
        array, names = as_floats(memory, np.float32, "memory"), [column.name for column in self.manifest.memory]
        if array.shape != (*batch, len(names)):
            raise ShieldError(f"Got memory of shape {array.shape}; expected {(*batch, len(names))}, holding {names}.")
        return array

    def _one_row(self, observation: ArrayLike) -> Array:
        array = as_floats(observation, np.float32, "observation")
        if array.shape != self._shape and (array.ndim > 1 or array.size != self._width):
            raise self._shape_error(f"an observation of shape {array.shape}")
        return array.reshape(1, -1)

    def _rows(self, observations: ArrayLike) -> Array:
        array = as_floats(observations, np.float32, "observations")
        if array.shape[1:] == self._shape or (array.ndim == 1 and (self._width == 1 or array.size == 0)):
            return array.reshape(-1, self._width)
        if array.ndim != 2 or array.shape[1] != self._width:
            raise self._shape_error(f"a batch of shape {array.shape}, not (rows, {self._width})")
        return array

    def _shape_error(self, got: str) -> ShieldError:
        names = ", ".join(self.manifest.observations.names)
        return ShieldError(
            f"Got {got}; this shield reads {self._width} values ({names}). "
            "If yours holds more, select those in that order."
        )


class ShieldedController:
    """A controller behind a shield: observation -> safe action."""

    def __init__(self, guard: Shield, controller: Callable[[Any], Any], damaged: Callable[[], bool] | None) -> None:
        self.guard = guard
        self.controller = controller
        self._damaged = damaged
        self.last_decision: Decision | None = None
        self.memory = None if damaged is None else guard.initial_memory()

    def __call__(self, observation: Any) -> int:
        if self._damaged is not None and self.last_decision is not None:
            if (damaged := self._damaged()) not in (False, True):
                raise ShieldError(f"`damaged` must return True or False, not {damaged!r}.")
            self.memory = spend(self.last_decision.memory, damaged)
        # The controller is not trusted, and could change the observation in place.
        reading = as_floats(observation, np.float32, "observation").copy()
        decision = self.guard.filter(reading, self.controller(observation), self.memory)
        self.last_decision = decision
        return decision.action

    def reset(self) -> None:
        """Start a new episode. The controller's own `reset` is called if it has one."""
        self.last_decision = None
        self.memory = None if self._damaged is None else self.guard.initial_memory()
        if hasattr(self.controller, "reset"):
            self.controller.reset()
