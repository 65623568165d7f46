"""A user's controller, from `file.py:name` or an ONNX policy, in the form that rollouts call."""

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from shield.actions import DiscreteActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.files import MAX_MODEL_BYTES, read_limited
from shield.inference import open_session
from shield.inputs import as_floats
from shield.sim.plant import Plant
from shield.sim.rollout import Controller
from shield.sim.user_code import blame, call_batched, load_callable

_ONNX_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}


def python_controller(reference: str, plant: Plant, count: int) -> Controller:
    """A function of a batch or of one observation; or a class or resettable object, copied for each episode."""
    source, who = load_callable(reference, Path.cwd()), f"The controller {reference}"
    on_batch: str | None = ""
    with blame(who):
        if isinstance(source, type):
            each = [source() for _ in range(count)]
        elif hasattr(source, "reset"):
            each = [copy.deepcopy(source) for _ in range(count)]
        elif (on_batch := _trouble_with_batches(source, plant)) is None:
            return lambda rows, seen: _call_on_batch(source, who, seen, plant)
        else:
            each = [source] * count
        for controller in each:
            if hasattr(controller, "reset"):
                controller.reset()

    def act(rows: Array, observations: Array) -> Array:
        seen = _one_by_one(observations, plant)
        with blame(who, on_batch or ""):
            actions = [each[row](observation) for row, observation in zip(rows, seen, strict=True)]
        if all(action is None for action in actions) and len(rows) == count:
            raise ShieldError(f"{who} returned None. It must return an action.")
        return _one_each(as_floats(actions, np.float64, f"actions of {reference}"), len(rows), who, plant)

    return act


def onnx_controller(path: Path, plant: Plant) -> Controller:
    """A model with one input, whose first output is the action or a score for each action."""
    session = open_session(read_limited(path, MAX_MODEL_BYTES), str(path), str(path.resolve().parent))
    who, inputs = f"The policy {path}", session.get_inputs()
    if len(inputs) != 1 or inputs[0].type not in _ONNX_TYPES:
        found = ", ".join(f"{each.name}: {each.type}" for each in inputs)
        raise ShieldError(f"{who} must have one input, the observation, but has {found}.")
    name, shape, first_output = inputs[0].name, inputs[0].shape, [session.get_outputs()[0].name]

    def act(rows: Array, observations: Array) -> Array:
        batch = (_shaped(observations, plant) if len(shape) > 2 and not plant.system.parts else observations).astype(
            _ONNX_TYPES[inputs[0].type]
        )
        if len(shape) == 1 and batch.shape[1] == 1:
            batch = batch[:, 0]
        # Exporters fix the batch size at 1 unless told otherwise.
        parts = np.split(batch, len(batch)) if shape[:1] == [1] else [batch]
        with blame(who):
            outputs = np.concatenate([session.run(first_output, {name: part})[0] for part in parts])
        if isinstance(plant.actions, DiscreteActions) and outputs.shape == (len(rows), plant.actions.count):
            chosen = plant.actions.start + outputs.argmax(axis=1)
            # argmax would turn NaN into a valid action.
            return np.where(np.isnan(outputs).any(axis=1), np.nan, chosen)
        return _one_each(outputs, len(rows), who, plant)

    return act


def _shaped(observations: Array, plant: Plant) -> Any:
    """A batch as the environment would give it."""
    if parts := plant.system.parts:
        columns = np.split(observations, np.cumsum([part.size for part in parts])[:-1], axis=1)
        return {
            part.key: each.reshape(-1, *part.shape).astype(int if part.discrete else float)
            for part, each in zip(parts, columns, strict=True)
        }
    declared = plant.system.declared_bounds
    return observations.reshape(-1, *declared.shape) if declared else observations


def _one_by_one(observations: Array, plant: Plant) -> Any:
    if plant.region.discrete:
        return observations[:, 0].astype(int).tolist()
    batch = _shaped(observations, plant)
    return (
        [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        if plant.system.parts
        else batch
    )


def _call_on_batch(function: Callable[..., Any], who: str, observations: Array, plant: Plant) -> Array:
    return _one_each(
        call_batched(lambda rows: function(_shaped(rows, plant)), who, observations), len(observations), who, plant
    )


def _trouble_with_batches(function: Callable[..., Any], plant: Plant) -> str | None:
    """None if the function takes batches. Otherwise what went wrong, in case it fails on one observation too."""
    # More rows than columns or parts, so that a function of one observation cannot give the right shape by chance.
    probe = plant.region.sample(len(plant.region.low) + sum(plant.actions.row) + 3, np.random.default_rng(0))
    try:
        _call_on_batch(function, "it", probe[:, : plant.width], plant)
    except ShieldError as error:
        return f"\nThat was on one observation. On a batch, {str(error).splitlines()[0]}"
    return None


def _one_each(actions: Array, count: int, who: str, plant: Plant) -> Array:
    row = plant.actions.row
    if actions.shape[:1] != (count,) or actions.size != count * math.prod(row):
        each = f"{row[0]} numbers" if row else "one action number"
        raise ShieldError(f"{who} gave shape {actions.shape} for {count} observations. Expected {each} for each.")
    return actions.reshape(count, *row)
