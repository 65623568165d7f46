"""Writing an ONNX graph one operator at a time."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from shield.arrays import Array
from shield.manifest import Manifest

# Old enough for onnxruntime 1.17 and for ONNX-to-C generators.
_OPSET = 18
_IR_VERSION = 8
# A power of two, so that multiplying by it is exact.
_STEEP = 2.0**60


class GraphBuilder:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def constant(self, values: ArrayLike, dtype: type[np.generic] = np.float32, name: str | None = None) -> str:
        name = name or f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype=dtype), name))
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def __call__(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        output = output or f"{operator.lower()}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def linear(self, source: str, layer: Array) -> str:
        """`layer` holds the weights, with the biases as its last row."""
        return self("Gemm", source, self.constant(layer[:-1]), self.constant(layer[-1]))

    def step(self, source: str, edge: float) -> str:
        """1 from `edge` up and 0 below, in one node: a ramp that rises between two neighbouring floats."""
        below = float(np.nextafter(np.float32(edge), np.float32(-np.inf)))
        return self("HardSigmoid", source, alpha=_STEEP, beta=-below * _STEEP)

    def memory_column(self, manifest: Manifest, name: str) -> str | None:
        """All of that name, with one row if `memory` was left out. None if the file has no such column."""
        places = [place for place, column in enumerate(manifest.memory) if column.name == name]
        if not places:
            return None
        return (
            "memory" if len(places) == len(manifest.memory) else self("Gather", "memory", self.integers(places), axis=1)
        )

    def grid_position(self, source: str, low: ArrayLike, spacing: ArrayLike, periods: Array) -> str:
        """In units of `spacing` from `low`, and wrapped along the axes whose period is not 0."""
        position = self("Div", self("Sub", source, self.constant(low)), self.constant(spacing))
        if not periods.any():
            return position
        turns = self("Floor", self("Div", position, self.constant(np.maximum(periods, 1))))
        return self("Sub", position, self("Mul", turns, self.constant(periods)))

    def clipped_index(self, position: str, last: Array) -> str:
        # Clipped as integers: NaN becomes an arbitrary one, and an index out of range would fail the batch.
        index = self("Cast", position, to=onnx.TensorProto.INT64)
        return self("Min", self("Max", index, self.integers(0)), self.integers(last))

    def model(self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        # What no output depends on is left out.
        read, nodes = {output.name for output in outputs}, list[onnx.NodeProto]()
        for node in reversed(self._nodes):
            if node.output[0] in read:
                nodes.insert(0, node)
                read.update(node.input)
        graph = helper.make_graph(nodes, "shield", inputs, outputs, [c for c in self._constants if c.name in read])
        return helper.make_model(
            graph,
            producer_name="controller-shield",
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
        )
