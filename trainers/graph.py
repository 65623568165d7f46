"""The decision graph: the whole of a shield's logic, as one ONNX file. docs/file-format.md specifies it."""

from typing import TYPE_CHECKING

import numpy as np
import onnx
from onnx import TensorProto, helper

from shield import checksum
from shield.decision import Reason
from shield.manifest import METADATA_KEY, Manifest
from shield.spaces import Observations
from shield.trainers.critic import PASSING_BONUS, Critic
from shield.trainers.graph_builder import GraphBuilder

if TYPE_CHECKING:
    from shield.trainers.barrier.finished import FinishedBarrier


def shield_file(critic: Critic | None, barrier: "FinishedBarrier | None", manifest: Manifest) -> bytes:
    graph = GraphBuilder()
    _add_decision(graph, critic, barrier, manifest)
    tensor = helper.make_tensor_value_info
    inputs = [
        tensor("observation", TensorProto.FLOAT, ["B", len(manifest.observations.names)]),
        tensor("action", TensorProto.INT64, ["B"]),
    ]
    outputs = [
        tensor("safe_action", TensorProto.INT64, ["B"]),
        tensor("value", TensorProto.FLOAT, ["B"]),
        tensor("reason", TensorProto.INT32, ["B"]),
    ]
    if manifest.memory:
        # An input that has an initializer may be left out. Its one row then serves the whole batch.
        graph.constant(np.zeros((1, len(manifest.memory))), name="memory")
        shape = graph("Concat", graph("Shape", "action"), graph.integers([len(manifest.memory)]), axis=0)
        graph("Expand", "memory", shape, output="next_memory")
        inputs.append(tensor("memory", TensorProto.FLOAT, [None, len(manifest.memory)]))
        outputs.append(tensor("next_memory", TensorProto.FLOAT, ["B", len(manifest.memory)]))
    model = graph.model(inputs, outputs)
    helper.set_model_props(model, {METADATA_KEY: manifest.model_dump_json()})
    onnx.checker.check_model(model, full_check=True)
    return checksum.seal(model.SerializeToString())


def _add_decision(
    g: GraphBuilder, critic: Critic | None, barrier: "FinishedBarrier | None", manifest: Manifest
) -> None:
    """Each test asks "is it good?", which NaN fails, and never "is it bad?", which NaN would pass."""
    nearest, inside, finite = _read_observation(g, manifest.observations)
    threshold, actions = g.constant(manifest.threshold), manifest.actions
    if critic is None:
        values = scores = g.constant(0)
    else:
        values, scores = critic.add_to(g, nearest)
        bonus = g("Where", g("GreaterOrEqual", values, threshold), g.constant(PASSING_BONUS), g.constant(0))
        scores = g("Add", scores, bonus)
    if barrier is not None:
        allowed, rank = barrier.add_to(g, nearest, "memory" if manifest.memory else None)
        values = g("Where", allowed, values, g.constant(-np.inf))
        # The barrier's own order decides where there is no value, and where it allows nothing.
        scores = (
            g("Neg", rank)
            if critic is None
            else g("Where", allowed, scores, g("Sub", g.constant(-PASSING_BONUS), rank))
        )

    fallback = g("ArgMax", scores, axis=1, keepdims=0)
    # Gather would read -1 as the last action, so the index is clipped, and then compared with what came in.
    known = g("Clip", "action", g.integers(actions.start), g.integers(actions.start + actions.count - 1))
    valid = g("Equal", known, "action")
    index = g("Sub", known, g.integers(actions.start)) if actions.start else known

    column = g.integers([1])

    def value_of(indices: str) -> str:
        return g("GatherND", values, g("Unsqueeze", indices, column), batch_dims=1)

    value = g("Where", g("And", inside, valid), value_of(index), g.constant(-np.inf), output="value")
    passes = g("GreaterOrEqual", value, threshold)
    recoverable = g("GreaterOrEqual", value_of(fallback), g.constant(0))

    def code(reason: Reason) -> str:
        return g.constant(reason, np.int32)

    reason = code(Reason.LOW_VALUE)
    if barrier is not None:
        reason = g("Where", g("Greater", value, g.constant(-np.inf)), reason, code(Reason.BARRIER))
    reason = g("Where", recoverable, reason, code(Reason.UNRECOVERABLE))
    reason = g("Where", passes, code(Reason.PASSED), reason)
    reason = g("Where", inside, reason, code(Reason.OUT_OF_DOMAIN))
    reason = g("Where", valid, reason, code(Reason.INVALID_ACTION))
    g("Where", finite, reason, code(Reason.INVALID_OBSERVATION), output="reason")

    if actions.start:
        fallback = g("Add", fallback, g.integers(actions.start))
    # A state that does not exist has no nearest neighbour to speak for it.
    has_fallback = inside if manifest.observations.kind == "discrete" else finite
    replacement = g("Where", has_fallback, fallback, g.integers(manifest.emergency_action))
    g("Where", passes, "action", replacement, output="safe_action")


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
