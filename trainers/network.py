"""The deep learner's critic: a small ReLU network over scaled observations."""

from itertools import pairwise

import numpy as np
import torch

from shield.arrays import Array, Rng
from shield.sim.plant import Plant
from shield.trainers.critic import scores
from shield.trainers.graph_builder import GraphBuilder

# Inputs are scaled to the allowed box, but by no more than leaves the whole region within ± this.
_MAX_INPUT = 8.0
# Rows for each pass. Small passes stay in the cache.
_CHUNK = 2048


class Network:
    def __init__(self, plant: Plant, hidden: list[int], rng: Rng) -> None:
        low, high = plant.allowed_box()
        region, self._angles = plant.region, plant.region.periodic
        self._centre = ((low + high) / 2).astype(np.float32)
        reach = np.maximum(region.high - self._centre, self._centre - region.low)
        self._gain = 1 / np.maximum((high - low) / 2, reach / _MAX_INPUT)
        self._frequency = (2 * np.pi / (region.high - region.low)[self._angles]).astype(np.float32)
        # An angle enters by its sine and cosine alone.
        sine_gain = np.maximum(self._gain[self._angles] / self._frequency, 1)
        self._gain[self._angles] = 0
        self._gain = np.concatenate([self._gain, sine_gain, np.ones(len(self._angles))]).astype(np.float32)

        sizes = [len(self._gain), *hidden, 2 * plant.actions.count]
        spreads = [3.0] + [1.0] * (len(hidden) - 1) + [0.1]
        # Each layer is one matrix, with the biases as its last row, which is the form the optimiser needs.
        self.layers = [
            torch.tensor(rng.uniform(-1, 1, (inputs + 1, outputs)) * spread / inputs**0.5, dtype=torch.float32)
            for (inputs, outputs), spread in zip(pairwise(sizes), spreads, strict=True)
        ]
        for layer in self.layers:
            layer.requires_grad_()

    def features(self, observations: Array) -> torch.Tensor:
        # Rounded first, as the file's input is.
        centred = observations.astype(np.float32) - self._centre
        if len(self._angles):
            phase = centred[:, self._angles] * self._frequency
            centred = np.concatenate([centred, np.sin(phase), np.cos(phase)], axis=1)
        return torch.from_numpy(centred * self._gain)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            features = torch.addmm(layer[-1], features, layer[:-1]).relu_()
        return torch.addmm(last[-1], features, last[:-1]).view(len(features), last.shape[1] // 2, 2)

    def estimate(self, observations: Array) -> Array:
        with torch.inference_mode():
            return torch.cat([self.forward(part) for part in self.features(observations).split(_CHUNK)]).numpy()

    def add_to(self, graph: GraphBuilder, observations: str) -> tuple[str, str]:
        # The centre is not folded into the biases: beside a large offset, float32 would lose the signal.
        flow = graph("Sub", observations, graph.constant(self._centre))
        if len(self._angles):
            angles = graph("Gather", flow, graph.integers(self._angles), axis=1)
            phase = graph("Mul", angles, graph.constant(self._frequency))
            flow = graph("Concat", flow, graph("Sin", phase), graph("Cos", phase), axis=1)

        def linear(source: str, layer: Array) -> str:
            return graph("Gemm", source, graph.constant(layer[:-1]), graph.constant(layer[-1]))

        *hidden, last = (layer.detach().numpy().copy() for layer in self.layers)
        hidden[0][:-1] *= self._gain[:, None]
        for layer in hidden:
            flow = graph("Relu", linear(flow, layer))
        heads = last.reshape(len(last), -1, 2)
        return linear(flow, heads[..., 0]), linear(flow, scores(heads))
