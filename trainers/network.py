"""The deep learner's critic."""

import numpy as np
import torch
from onnx import TensorProto, helper

from shield.arrays import Array
from shield.inference import open_session
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.trainers.critic import PASSING_BONUS, Estimator, scores
from shield.trainers.graph_builder import GraphBuilder
from shield.trainers.perceptron import CHUNK, Perceptron


class Network(Perceptron):
    def __init__(self, plant: Plant, hidden: list[int], rng: Rng, device: torch.device) -> None:
        self.actions = plant.choices.count
        super().__init__(plant, hidden, 2 * self.actions, rng, device)

    def estimate(self, observations: Array) -> Array:
        return self(observations).reshape(-1, self.actions, 2)

    def frozen(self) -> Estimator:
        """The same estimates, until the next gradient step. On a CPU, onnxruntime gives them twice as fast as torch."""
        return _Compiled(self) if self.device.type == "cpu" else self

    def add_to(self, graph: GraphBuilder, observations: str) -> tuple[str, str]:
        hidden = self.add_hidden_layers(graph, observations)
        heads = self.last_layer().reshape(-1, self.actions, 2)
        return graph.linear(hidden, heads[..., 0]), graph.linear(hidden, scores(heads) / PASSING_BONUS)


class _Compiled:
    def __init__(self, network: Network) -> None:
        graph, self._actions = GraphBuilder(), network.actions
        names = "observation", graph.linear(network.add_hidden_layers(graph, "observation"), network.last_layer())
        given, answer = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])] for name in names)
        self._session = open_session(graph.model(given, answer).SerializeToString(), "The network")

    def estimate(self, observations: Array) -> Array:
        rows = observations.astype(np.float32)
        chunks = [rows[start : start + CHUNK] for start in range(0, max(len(rows), 1), CHUNK)]
        parts = [self._session.run(None, {"observation": chunk})[0] for chunk in chunks]
        return np.concatenate(parts).reshape(-1, self._actions, 2)
