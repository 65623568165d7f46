"""The deep learner's critic."""

from shield.arrays import Array
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.trainers.critic import scores
from shield.trainers.graph_builder import GraphBuilder
from shield.trainers.perceptron import Perceptron


class Network(Perceptron):
    def __init__(self, plant: Plant, hidden: list[int], rng: Rng) -> None:
        self._actions = plant.choices.count
        super().__init__(plant, hidden, 2 * self._actions, rng)

    def estimate(self, observations: Array) -> Array:
        return self(observations).reshape(-1, self._actions, 2)

    def add_to(self, graph: GraphBuilder, observations: str) -> tuple[str, str]:
        hidden = self.add_hidden_layers(graph, observations)
        heads = self.last_layer().reshape(-1, self._actions, 2)
        return graph.linear(hidden, heads[..., 0]), graph.linear(hidden, scores(heads))
