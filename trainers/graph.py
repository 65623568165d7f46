"""The decision graph: the whole of a shield's logic, as one ONNX file. docs/file-format.md specifies it."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper

from shield import checksum
from shield.actions import ContinuousActions
from shield.decision import Reason
from shield.in_flight import first_values, with_in_flight
from shield.manifest import METADATA_KEY, Manifest
from shield.sim.plant import Plant
from shield.trainers.candidates import Candidates, ContinuousCandidates, ListedCandidates
from shield.trainers.graph_builder import GraphBuilder
from shield.trainers.override import in_flight_columns

if TYPE_CHECKING:
    from shield.trainers.barrier.finished import FinishedBarrier
    from shield.trainers.logs.support import Support

_LEAST_FINITE = np.finfo(np.float32).min


def draft_manifest(plant: Plant, threshold: float) -> Manifest:
    """What follows from the plant alone. The emergency action is a stand-in."""
    space = plant.actions
    return Manifest(
        observations=first_values(plant.region.observations, plant.width),
        actions=space,
        declared_bounds=plant.system.declared_bounds,
        altering_wrappers=plant.system.altering_wrappers,
        dt=plant.system.dt,
        threshold=threshold,
        emergency_action=space.low if isinstance(space, ContinuousActions) else space.numbers()[0].tolist(),
        claim=None,
        memory=in_flight_columns(plant),
        disturbances=plant.config.system.disturbances,
        noise={name: spread for name, spread in zip(plant.system.names, plant.noise.tolist(), strict=True) if spread},
        delay=plant.config.system.delay,
        seed=0,
        config={},
    )


def shield_file(critic: Any, barrier: "FinishedBarrier | Support | None", manifest: Manifest) -> bytes:
    """`critic` is what the plant's learner hands to export, or None for a barrier alone."""
    graph = GraphBuilder()
    _add_decision(graph, critic, barrier, manifest)
    tensor = helper.make_tensor_value_info
    kind = TensorProto.FLOAT if isinstance(manifest.actions, ContinuousActions) else TensorProto.INT64
    inputs = [
        tensor("observation", TensorProto.FLOAT, ["B", len(manifest.observations.names)]),
        tensor("action", kind, ["B", *manifest.actions.row]),
    ]
    outputs = [
        tensor("safe_action", kind, ["B", *manifest.actions.row]),
        tensor("value", TensorProto.FLOAT, ["B"]),
        tensor("reason", TensorProto.INT32, ["B"]),
    ]
    if manifest.memory:
        if not manifest.delay:
            # An input that has an initializer may be left out. Its one row then serves the whole batch.
            graph.constant(np.zeros((1, len(manifest.memory))), name="memory")
        inputs.append(tensor("memory", TensorProto.FLOAT, ["B" if manifest.delay else None, len(manifest.memory)]))
        outputs.append(tensor("next_memory", TensorProto.FLOAT, ["B", len(manifest.memory)]))
    model = graph.model(inputs, outputs)
    helper.set_model_props(model, {METADATA_KEY: manifest.model_dump_json()})
    onnx.checker.check_model(model, full_check=True)
    return checksum.seal(model.SerializeToString())


class _Check(NamedTuple):
    """Holds if each column is at least its bound. NaN fails that, where it would pass a test for being too low."""

    columns: str
    bounds: ArrayLike
    reason: Reason
    answer: str
    """The reason and the action are those of the first check that fails."""


def _add_decision(
    g: GraphBuilder, critic: Any, barrier: "FinishedBarrier | Support | None", manifest: Manifest
) -> None:
    """One comparison makes all the checks, and tables give the outputs. A chain of Where takes twice as long."""
    low, high = with_in_flight(manifest.observations, manifest.actions, manifest.delay).domain()
    in_flight = g.memory_column(manifest, "in_flight")
    state = "observation" if in_flight is None else g("Concat", "observation", in_flight, axis=1)
    continuous, numbered = isinstance(manifest.actions, ContinuousActions), manifest.observations.kind == "discrete"
    point = g("Min", g("Max", state, g.constant(low)), g.constant(high))
    if numbered:
        point = g("Floor", point)
    actions: Candidates = (
        ContinuousCandidates(g, point, critic, cast("Support | None", barrier))
        if continuous
        else ListedCandidates(g, point, critic, barrier, manifest)
    )
    column = g("Shape", actions.value)
    row = np.reshape(manifest.emergency_action, (1, -1))
    emergency = g("Expand", g.constant(row, np.float32 if continuous else np.int64), column)
    least = _least_value(g, actions.best, manifest)
    replacement = actions.fallback if manifest.override.mode == "switch" else actions.nearest(least)

    negated, finite = g("Neg", state), np.full(len(low), _LEAST_FINITE)
    below, above = np.reshape(manifest.overreach + [(0, 0)] * (len(low) - len(manifest.overreach)), (-1, 2)).T
    # A state that does not exist has no nearest neighbour to speak for it.
    outside = Reason.OUT_OF_DOMAIN, emergency if numbered else actions.fallback
    fallback = g("Where", g("Equal", point, state), actions.fallback, emergency) if numbered else actions.fallback
    checks = [
        _Check(state, finite, Reason.INVALID_OBSERVATION, emergency),
        _Check(negated, finite, Reason.INVALID_OBSERVATION, emergency),
        _Check(actions.valid, np.ones(manifest.actions.row), Reason.INVALID_ACTION, fallback),
        _Check(state, low - below, *outside),
        _Check(g("Add", point, negated), 0, *outside) if numbered else _Check(negated, -high - above, *outside),
        _Check(actions.best, 0, Reason.UNRECOVERABLE, actions.fallback),
    ]
    held = []
    if (hold := g.memory_column(manifest, "hold")) is not None:
        held = [_Check(g("Expand", g("Neg", hold), column), 0, Reason.LOW_VALUE, actions.fallback)]
        if replacement != actions.fallback:
            replacement = g("Where", g("LessOrEqual", hold, g.constant(0)), replacement, actions.fallback)
    if barrier is not None:
        checks.append(_Check(actions.value, _LEAST_FINITE, Reason.BARRIER, replacement))
    if manifest.override.max_fall is not None:
        checks.append(_Check(g("Sub", actions.value, least), 0, Reason.LOW_VALUE, replacement))
    checks += [
        *held,
        _Check(actions.value, manifest.threshold, Reason.LOW_VALUE, replacement),
        # This one always fails. It is also the value of an action that was not judged.
        _Check(g("Expand", g.constant([[-np.inf]]), column), 0, Reason.PASSED, actions.proposed),
    ]
    _add_outputs(g, checks, manifest)


def _add_outputs(g: GraphBuilder, checks: list[_Check], manifest: Manifest) -> None:
    by_column = [check for check in checks for _ in range(np.size(check.bounds))]
    columns, last = g("Concat", *(check.columns for check in checks), axis=1), len(by_column) - 1
    holds = g("GreaterOrEqual", columns, g.constant(np.hstack([check.bounds for check in checks])))
    failed = g("ArgMin", g("Cast", holds, to=TensorProto.FLOAT), axis=1, keepdims=0)
    g("Gather", g.constant([check.reason for check in by_column], np.int32), failed, output="reason")

    value_at = [[last if check.reason >= Reason.OUT_OF_DOMAIN else last - 1] for check in by_column]
    g("GatherND", columns, g("Gather", g.integers(value_at), failed), batch_dims=1, output="value")

    answers, parts = list(dict.fromkeys(check.answer for check in checks)), math.prod(manifest.actions.row)
    answer_at = [parts * answers.index(check.answer) + np.arange(parts) for check in by_column]
    choice = g("Concat", *answers, axis=1), g("Gather", g.integers(answer_at), failed)
    if manifest.actions.row:
        g("GatherElements", *choice, axis=1, output="safe_action")
    else:
        g("GatherND", *choice, batch_dims=1, output="safe_action")
    if manifest.memory:
        _add_next_memory(g, g("Unsqueeze", g("Equal", failed, g.integers(last)), g.integers([1])), manifest)


def _least_value(g: GraphBuilder, best: str, manifest: Manifest) -> str:
    """What an action needs in order to pass, [B, 1] or [1, 1]."""
    threshold, fall = g.constant([[manifest.threshold]]), manifest.override.max_fall
    if fall is None:
        return threshold
    # Taken from the fallback's value and not added to the threshold, so that rounding cannot refuse the fallback.
    return g("Max", threshold, g("Sub", best, g("Mul", g("Relu", g("Sub", best, threshold)), g.constant(fall))))


def _add_next_memory(g: GraphBuilder, passed: str, manifest: Manifest) -> None:
    columns = []
    if (budget := g.memory_column(manifest, "budget")) is not None:
        columns.append(g("Expand", budget, g("Shape", passed)))
    if (hold := g.memory_column(manifest, "hold")) is not None:
        # An override with no hold under way begins one. So does a count that makes no sense.
        steps = g.constant(manifest.override.hold_steps)
        running = g("And", g("Greater", hold, g.constant(0)), g("LessOrEqual", hold, steps))
        left = g("Relu", g("Sub", g("Where", running, hold, steps), g.constant(1)))
        columns.append(g("Where", passed, g.constant(0), left))
    if (in_flight := g.memory_column(manifest, "in_flight")) is not None:
        parts = math.prod(manifest.actions.row)
        if manifest.delay > 1:
            columns.append(g("Gather", in_flight, g.integers(np.arange(parts, parts * manifest.delay)), axis=1))
        columns.append(g("Cast", g("Reshape", "safe_action", g.integers([-1, parts])), to=TensorProto.FLOAT))
    g("Concat", *columns, axis=1, output="next_memory")
