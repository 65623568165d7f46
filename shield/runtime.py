"""Loading a shield file and asking it. Every decision is made by the file's graph."""

import os
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from pydantic import ValidationError

from shield import checksum
from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.damage import spend
from shield.decision import Decision, Decisions, Reason
from shield.errors import ShieldError, from_extra, suggest
from shield.files import MAX_MODEL_BYTES, locate, read_limited
from shield.inference import OnnxBackend
from shield.inputs import as_floats
from shield.manifest import METADATA_KEY, Manifest
from shield.slot import Backend, Slot
from shield.spaces import concatenate_parts

Observation = ArrayLike | Mapping[str, Any]
_REASONS = tuple(Reason)
_BACKENDS = "onnxruntime", "native"
# Decision(...) takes three times as long.
_new = tuple.__new__
_NUMBERS = {int, float, np.int64, np.int32, np.float64, np.float32}
# Rows for each run of the graph. Small runs stay in the cache, and memory stays flat.
_CHUNK = 2048


class Shield:
    """A safety filter. It keeps no state, so threads may share it; it can be pickled and copied."""

    def __init__(self, data: bytes, name: str = "The shield", backend: str = "onnxruntime") -> None:
        """Open the bytes of a shield file. `name` is for error messages."""
        if backend not in _BACKENDS:
            raise ShieldError(f"Unknown backend '{backend}'. {suggest(backend, _BACKENDS)}")
        checksum.verify(data, name)
        self.data, self.backend = data, backend
        onnx = OnnxBackend(data, name)
        try:
            self.manifest = Manifest.model_validate_json(onnx.metadata.get(METADATA_KEY, ""))
        except ValidationError as error:
            raise ShieldError(f"{name} has an invalid manifest: {error}") from error
        self._width = len(self.manifest.observations.names)
        declared = self.manifest.declared_bounds
        self._shape = declared.shape if declared else (self._width,)
        self._parts = self.manifest.observations.parts
        self._actions = actions = self.manifest.actions
        self._action_row, self._action_shape = actions.row, actions.shape
        self._numbers = None if isinstance(actions, ContinuousActions) else actions.numbers()
        self.has_budget = any(column.name == "budget" for column in self.manifest.memory)
        self._is_plain = not self._action_row and not self.manifest.memory
        self._free_slots: list[Slot] = []
        self._backend: Backend = onnx
        if backend == "native":
            with from_extra("native"):
                from shield.native.backend import NativeBackend

                self._backend = NativeBackend(self)

    @classmethod
    def load(
        cls, name: str | os.PathLike[str], backend: str = "onnxruntime", allow_unmeasured: bool = False
    ) -> "Shield":
        """Open a shipped shield by name, or a file by path. The backend `native` runs it as compiled C."""
        path = locate(name, "shield.policies", ".onnx")
        guard = cls(read_limited(path, MAX_MODEL_BYTES), str(name), backend)
        if guard.manifest.unmeasured is not None:
            if not allow_unmeasured:
                raise ShieldError(
                    f"{name} was learned from logs, and no closed loop has measured it. To use it all the same, pass "
                    "allow_unmeasured=True (--allow-unmeasured). To measure it: shield export RUN --config SIMULATOR"
                )
        elif guard.manifest.claim is None and not guard.manifest.admits_no_start:
            raise ShieldError(f"{name} carries no measured claim. Make it with `shield export`.")
        guard.warm_up()
        return guard

    def warm_up(self) -> None:
        """Take the milliseconds that a first decision needs now, and not in the loop."""
        self.filter(
            np.full(self._width, np.nan), np.full(self._action_row, self._actions.invalid), self.initial_memory()
        )

    @property
    def threshold(self) -> float:
        """The least value that passes."""
        return self.manifest.threshold

    def initial_memory(self, count: int | None = None, budget: bool = True) -> Array | None:
        """The memory at the start of an episode, [k] or [count, k]. None for a file that keeps none.

        Turn `budget` off if damage will not be counted.
        """
        if not self.manifest.memory:
            return None
        start = np.array([each.start * (budget or each.name != "budget") for each in self.manifest.memory], np.float32)
        return start if count is None else np.tile(start, (count, 1))

    def filter(self, observation: Observation, action: ArrayLike, memory: ArrayLike | None = None) -> Decision:
        """Pass or replace one action. A wrong shape raises ValueError; a bad reading gets a reason."""
        # Taken out of the list, a slot is safe from other threads and from signal handlers.
        try:
            slot = self._free_slots.pop()
        except IndexError:
            slot = Slot(self.manifest, self._backend)
        try:
            floats = type(observation) is ndarray and observation.dtype.kind == "f"
            slot.write_observation(*(observation.tolist() if floats else _flat(observation)))  # type: ignore[union-attr]
            if self._is_plain and type(action) is int and memory is None:
                slot.write_action(action)
            else:
                slot.write_action(*(_flat(action) if self._action_row else (_number(action),)))
                if memory is not None or slot.write_memory:
                    slot.write_memory(*_flat(memory))  # type: ignore[misc]
        except (TypeError, ValueError, OverflowError, struct.error):
            self._write_checked(slot, observation, action, memory)
        slot.run()
        applied, value, code = slot.read()
        if not self._is_plain:
            applied = slot.action.copy() if self._action_row else applied
            memory = None if slot.next_memory is None else slot.next_memory.copy()
        self._free_slots.append(slot)
        return _new(Decision, (applied, code != 0, value, _REASONS[code], memory))

    def filter_batch(self, observations: Observation, actions: ArrayLike, memory: ArrayLike | None = None) -> Decisions:
        """`filter` for observations [B, n], actions [B] or [B, m], and memory [B, k]. Rows do not affect each other."""
        rows, proposed = self._rows(observations), self._actions.read(actions)
        if proposed.shape != (len(rows), *self._action_row):
            proposed = self._action_rows(proposed, (len(rows),))
        return self._decide(rows, proposed, self._memory(memory, (len(rows),)))

    def _decide(self, rows: Array, proposed: Array, kept: Array | None) -> Decisions:
        if len(rows) <= _CHUNK:
            results = self._run(rows, proposed, kept)
        else:
            chunks = [slice(start, start + _CHUNK) for start in range(0, len(rows), _CHUNK)]
            parts = [self._run(rows[at], proposed[at], None if kept is None else kept[at]) for at in chunks]
            results = [np.concatenate(part) for part in zip(*parts, strict=True)]
        applied, value, reason, *after = results
        return Decisions(applied, reason != 0, value, reason, *after)

    def filter_every_action(self, observations: Observation, memory: ArrayLike | None = None) -> Decisions:
        """`filter_batch` for each observation with each action in turn: B × actions rows."""
        numbers, rows = self._listed_actions(), self._rows(observations)
        kept = self._memory(memory, (len(rows),))
        actions = numbers if len(rows) == 1 else numbers[None].repeat(len(rows), 0).reshape(-1, *self._action_row)
        return self._decide(
            rows.repeat(len(numbers), 0), actions, None if kept is None else kept.repeat(len(numbers), 0)
        )

    def values(self, observations: Observation, memory: ArrayLike | None = None) -> Array:
        """The value of every action, [B, actions], for observations [B, n]."""
        return self.filter_every_action(observations, memory).value.reshape(-1, len(self._listed_actions()))

    def fallback(self, observations: Observation, memory: ArrayLike | None = None) -> Array:
        """The safety policy's action, [B] or [B, m], for observations [B, n]."""
        rows = self._rows(observations)
        return self.filter_batch(rows, np.full((len(rows), *self._action_row), self._actions.invalid), memory).action

    def wrap(self, controller: Callable[[Any], Any], damaged: Callable[[], bool] | None = None) -> "ShieldedController":
        """A controller that gives `controller`'s action, or its replacement.

        `damaged()` says whether the last step did damage. Without it, a damage budget is not used.
        """
        return ShieldedController(self, controller, damaged)

    def with_rollout(
        self, step: Callable[[Array, Array], Any], steps: int = 50, margin: Callable[[Array], Any] | None = None
    ) -> "Shield":
        """A shield that passes an action only if, on the model `step`, the fallback then recovers within `steps`."""
        from shield.sim.rollout_check import RolloutShield

        return RolloutShield(self, step, steps, margin)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data, "The shield", self.backend)

    def __repr__(self) -> str:
        reads, answers = self.manifest.observations.names, self.manifest.actions.names
        return f"Shield(observations={reads}, actions={answers}, threshold={self.threshold:.3g})"

    def _run(self, rows: Array, actions: Array, memory: Array | None) -> list[Array]:
        feed = {"observation": rows, "action": actions}
        return self._backend.run(feed if memory is None else feed | {"memory": memory})

    def _write_checked(self, slot: Slot, observation: Observation, action: ArrayLike, memory: ArrayLike | None) -> None:
        slot.inputs["action"][0] = self.action_row(action)
        if memory is not None or self.manifest.memory:
            kept = self._memory(memory, ())
            slot.inputs["memory"][0] = 0 if kept is None else kept
        slot.inputs["observation"][:] = self.row(observation)

    def _memory(self, memory: ArrayLike | None, batch: tuple[int, ...]) -> Array | None:
        if memory is None:
            if self.manifest.delay:
                raise ShieldError(
                    "This shield has a delay, so it needs the actions in flight: pass `memory`. Begin with "
                    "initial_memory(), and then feed each decision's memory back. `wrap` does this for you."
                )
            return None
        if not self.manifest.memory:
            raise ShieldError("This shield keeps no memory. Leave `memory` out, or pass None.")
        array, names = as_floats(memory, np.float32, "memory"), [column.name for column in self.manifest.memory]
        if array.shape != (*batch, len(names)):
            raise ShieldError(f"Got memory of shape {array.shape}; expected {(*batch, len(names))}, holding {names}.")
        return array

    def _listed_actions(self) -> Array:
        if self._numbers is None:
            raise ShieldError("Continuous actions cannot be listed. Give those that you want to filter_batch.")
        return self._numbers

    def _action_rows(self, proposed: Array, batch: tuple[int, ...]) -> Array:
        """For actions in the plant's own shape, or of one part and with no axis for it."""
        if proposed.shape == (*batch, *self._action_shape) or (self._action_row == (1,) and proposed.shape == batch):
            return proposed.reshape(*batch, *self._action_row)
        if batch:
            raise ShieldError(
                f"Got actions of shape {proposed.shape} for {batch[0]} observations; "
                f"expected {(*batch, *self._action_row)}."
            )
        names = self._actions.names
        takes = f"{len(names)} ({', '.join(names)})" if self._action_row else "one number"
        raise ShieldError(f"Got an action of shape {proposed.shape}; this shield takes {takes}.")

    def row(self, observation: Any) -> Array:
        """One observation as the graph reads it, float32 [1, n]."""
        if self._parts and isinstance(observation, Mapping):
            return concatenate_parts(observation, self._parts, np.float32)[None]
        array = as_floats(observation, np.float32, "observation")
        if array.shape != self._shape and (array.ndim > 1 or array.size != self._width):
            raise self._shape_error(f"an observation of shape {array.shape}")
        return array.reshape(1, -1)

    def action_row(self, action: Any) -> Array:
        """One action as the graph reads it, with no batch axis."""
        proposed = self._actions.read(action)
        return proposed if proposed.shape == self._action_row else self._action_rows(proposed, ())

    def _rows(self, observations: Any) -> Array:
        """A batch of observations as the graph reads it, float32 [B, n]."""
        if self._parts and isinstance(observations, Mapping):
            return concatenate_parts(observations, self._parts, np.float32, batch=True)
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


def _flat(values: Any) -> Any:
    """The numbers in the usual forms of input. Any other form takes the slower way, which explains what is wrong."""
    kind = type(values)
    if kind is ndarray and values.dtype.kind in "fiub":
        return values.tolist()
    if (kind is list or kind is tuple) and _NUMBERS.issuperset(map(type, values)):
        return values
    return (_number(values),)


def _number(value: Any) -> Any:
    if type(value) not in _NUMBERS:
        raise TypeError
    return value


class ShieldedController:
    """A controller behind a shield: observation -> safe action."""

    def __init__(self, guard: Shield, controller: Callable[[Any], Any], damaged: Callable[[], bool] | None) -> None:
        self.guard = guard
        self.controller = controller
        self._damaged = damaged
        self.last_decision: Decision | None = None
        self.memory = guard.initial_memory(budget=damaged is not None)

    def __call__(self, observation: Any) -> Any:
        if self._damaged is not None and self.last_decision is not None:
            if (damaged := self._damaged()) not in (False, True):
                raise ShieldError(f"`damaged` must return True or False, not {damaged!r}.")
            if self.guard.has_budget:
                self.memory = spend(self.last_decision.memory, damaged)
        # The controller is not trusted, and could change the observation in place.
        reading = observation.copy() if type(observation) is ndarray else self.guard.row(observation)[0].copy()
        decision = self.guard.filter(reading, self.controller(observation), self.memory)
        self.last_decision, self.memory = decision, decision.memory
        return decision.action

    def reset(self) -> None:
        """Start a new episode. The controller's own `reset` is called if it has one."""
        self.last_decision = None
        self.memory = self.guard.initial_memory(budget=self._damaged is not None)
        if hasattr(self.controller, "reset"):
            self.controller.reset()
