"""A small ReLU network over a plant's observations, scaled so that their units do not matter."""

from itertools import pairwise

import numpy as np
import torch

from shield.arrays import Array
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.trainers.graph_builder import GraphBuilder

# Inputs are scaled to the allowed box, but by no more than leaves the whole region within ± this.
_MAX_INPUT = 8.0
# Rows for each pass on a CPU. Small passes stay in the cache.
CHUNK = 2048
_CPU = torch.device("cpu")


class Perceptron:
    def __init__(
        self,
        plant: Plant,
        hidden: list[int],
        outputs: int,
        rng: Rng,
        device: torch.device = _CPU,
        extra_inputs: int = 0,
    ) -> None:
        self.device = device
        # One thread is as fast at this size, and repeats exactly however many cores there are.
        torch.set_num_threads(1)
        low, high = plant.allowed_box()
        region, self._angles = plant.region, plant.region.periodic
        self._centre = ((low + high) / 2).astype(np.float32)
        reach = np.maximum(region.high - self._centre, self._centre - region.low)
        gain = 1 / np.maximum((high - low) / 2, reach / _MAX_INPUT)
        self._frequency = (2 * np.pi / (region.high - region.low)[self._angles]).astype(np.float32)
        # An angle enters by its sine and cosine alone.
        sine_gain = np.maximum(gain[self._angles] / self._frequency, 1)
        gain[self._angles] = 0
        self._gain = np.concatenate([gain, sine_gain, np.ones(len(self._angles))]).astype(np.float32)

        sizes = [len(self._gain) + extra_inputs, *hidden, outputs]
        spreads = [3.0] + [1.0] * (len(hidden) - 1) + [0.1]
        # Each layer is one matrix, with the biases as its last row, which is the form the optimiser needs.
        self.layers = [
            self.tensor(rng.uniform(-1, 1, (n + 1, m)) * spread / n**0.5).requires_grad_()
            for (n, m), spread in zip(pairwise(sizes), spreads, strict=True)
        ]

    def tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(np.array(array, dtype=np.float32, order="C")).to(self.device)

    def features(self, observations: Array) -> torch.Tensor:
        # Rounded first, as the file's input is.
        centred = observations.astype(np.float32) - self._centre
        if len(self._angles):
            phase = centred[:, self._angles] * self._frequency
            centred = np.concatenate([centred, np.sin(phase), np.cos(phase)], axis=1)
        return self.tensor(centred * self._gain)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            features = torch.addmm(layer[-1], features, layer[:-1]).relu_()
        return torch.addmm(last[-1], features, last[:-1])

    def __call__(self, observations: Array) -> Array:
        features = self.features(observations)
        with torch.inference_mode():
            parts = features.split(CHUNK) if self.device == _CPU else [features]
            return torch.cat([self.forward(part) for part in parts]).numpy(force=True)

    def last_layer(self) -> Array:
        return self.layers[-1].numpy(force=True)

    def add_hidden_layers(self, graph: GraphBuilder, observations: str) -> str:
        # The centre is not folded into the biases: beside a large offset, float32 would lose the signal.
        flow = graph("Sub", observations, graph.constant(self._centre)) if self._centre.any() else observations
        if len(self._angles):
            angles = graph("Gather", flow, graph.integers(self._angles), axis=1)
            phase = graph("Mul", angles, graph.constant(self._frequency))
            flow = graph("Concat", flow, graph("Sin", phase), graph("Cos", phase), axis=1)
        hidden = [layer.numpy(force=True).copy() for layer in self.layers[:-1]]
        hidden[0][:-1] *= self._gain[:, None]
        for layer in hidden:
            flow = graph("Relu", graph.linear(flow, layer))
        return flow
