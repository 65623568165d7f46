"""The decision graph: the whole of a shield's logic, as one ONNX file. docs/file-format.md specifies it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from shield import checksum
from shield.actions import ContinuousActions
from shield.decision import Reason
from shield.manifest import METADATA_KEY, Manifest
from shield.sim.plant import Plant
from shield.spaces import Observations
from shield.trainers.candidates import Candidates, ContinuousCandidates, ListedCandidates
from shield.trainers.graph_builder import GraphBuilder

if TYPE_CHECKING:
    from shield.trainers.barrier.finished import FinishedBarrier


def draft_manifest(plant: Plant, threshold: float) -> Manifest:
    """What follows from the plant alone. The emergency action is a stand-in."""
    space = plant.actions
    return Manifest(
        observations=plant.region.observations,
        actions=space,
        declared_bounds=plant.system.declared_bounds,
        altering_wrappers=plant.system.altering_wrappers,
        dt=plant.system.dt,
        threshold=threshold,
        emergency_action=space.low if isinstance(space, ContinuousActions) else space.numbers()[0].tolist(),
        claim=None,
        seed=0,
        config={},
    )


def shield_file(critic: Any, barrier: "FinishedBarrier | None", manifest: Manifest) -> bytes:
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
        # An input that has an initializer may be left out. Its one row then serves the whole batch.
        graph.constant(np.zeros((1, len(manifest.memory))), name="memory")
        inputs.append(tensor("memory", TensorProto.FLOAT, [None, len(manifest.memory)]))
        outputs.append(tensor("next_memory", TensorProto.FLOAT, ["B", len(manifest.memory)]))
    model = graph.model(inputs, outputs)
    helper.set_model_props(model, {METADATA_KEY: manifest.model_dump_json()})
    onnx.checker.check_model(model, full_check=True)
    return checksum.seal(model.SerializeToString())


def _add_decision(g: GraphBuilder, critic: Any, barrier: "FinishedBarrier | None", manifest: Manifest) -> None:
    """Each test asks "is it good?", which NaN fails, and never "is it bad?", which NaN would pass."""
    point, inside, finite = _read_observation(g, manifest.observations)
    override, continuous = manifest.override, isinstance(manifest.actions, ContinuousActions)
    actions: Candidates = (
        ContinuousCandidates(g, point, critic) if continuous else ListedCandidates(g, point, critic, barrier, manifest)
    )
    judged = g("And", inside, actions.valid)
    value = g("Where", judged, actions.value, g.constant(-np.inf), output="value")
    least = _least_value(g, actions.best, manifest)
    passes, may_adjust = g("GreaterOrEqual", value, least), judged
    if (hold := g.memory_column(manifest, "hold")) is not None:
        free = g("Squeeze", g("LessOrEqual", hold, g.constant(0)), g.integers([1]))
        passes, may_adjust = g("And", passes, free), g("And", judged, free)
    if manifest.memory:
        _add_next_memory(g, passes, manifest)

    def code(reason: Reason) -> str:
        return g.constant(reason, np.int32)

    reason = code(Reason.LOW_VALUE)
    if barrier is not None:
        reason = g("Where", g("Greater", value, g.constant(-np.inf)), reason, code(Reason.BARRIER))
    reason = g("Where", g("GreaterOrEqual", actions.best, g.constant(0)), reason, code(Reason.UNRECOVERABLE))
    reason = g("Where", passes, code(Reason.PASSED), reason)
    reason = g("Where", inside, reason, code(Reason.OUT_OF_DOMAIN))
    reason = g("Where", actions.valid, reason, code(Reason.INVALID_ACTION))
    g("Where", finite, reason, code(Reason.INVALID_OBSERVATION), output="reason")

    def choose(flag: str, first: str, second: str, output: str | None = None) -> str:
        by_row = g("Unsqueeze", flag, g.integers([1])) if manifest.actions.row else flag
        return g("Where", by_row, first, second, output=output)

    # A state that does not exist has no nearest neighbour to speak for it.
    has_fallback = inside if manifest.observations.kind == "discrete" else finite
    emergency = g.constant(manifest.emergency_action, np.float32 if continuous else np.int64)
    replacement = choose(has_fallback, actions.fallback, emergency)
    if override.mode != "switch":
        replacement = choose(may_adjust, actions.nearest(least), replacement)
    choose(passes, actions.proposed, replacement, "safe_action")


def _least_value(g: GraphBuilder, best: str, manifest: Manifest) -> str:
    """What an action needs in order to pass, [B] or [1]."""
    threshold, fall = g.constant([manifest.threshold]), manifest.override.max_fall
    if fall is None:
        return threshold
    # Taken from the fallback's value and not added to the threshold, so that rounding cannot refuse the fallback.
    return g("Max", threshold, g("Sub", best, g("Mul", g("Relu", g("Sub", best, threshold)), g.constant(fall))))


def _add_next_memory(g: GraphBuilder, passes: str, manifest: Manifest) -> None:
    columns, passed = [], g("Unsqueeze", passes, g.integers([1]))
    if (budget := g.memory_column(manifest, "budget")) is not None:
        columns.append(g("Expand", budget, g("Shape", passed)))
    if (hold := g.memory_column(manifest, "hold")) is not None:
        # An override with no hold under way begins one. So does a count that makes no sense.
        steps = g.constant(manifest.override.hold_steps)
        running = g("And", g("Greater", hold, g.constant(0)), g("LessOrEqual", hold, steps))
        left = g("Relu", g("Sub", g("Where", running, hold, steps), g.constant(1)))
        columns.append(g("Where", passed, g.constant(0), left))
    g("Concat", *columns, axis=1, output="next_memory")


def _read_observation(g: GraphBuilder, observations: Observations) -> tuple[str, str, str]:
    """The nearest point of the domain [B, n], whether that is the observation [B], and whether it is finite."""
    low, high = observations.domain()
    nearest = g("Min", g("Max", "observation", g.constant(low)), g.constant(high))
    if observations.kind == "discrete":
        nearest = g("Floor", nearest)
    # A weighted sum carries NaN and inf through, where ReduceMax may drop them. The weights are small
    # enough that finite distances cannot add up to inf.
    weights = g.constant(np.full(len(low), 1 if len(low) == 1 else 0.5 / len(low)))
    distance = g("MatMul", g("Abs", g("Sub", "observation", nearest)), weights)
    return nearest, g("Equal", distance, g.constant(0)), g("Less", distance, g.constant(np.inf))
