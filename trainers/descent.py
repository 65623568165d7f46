"""The schedule, the gradient step and the stored tensors of every learner that trains networks."""

from collections.abc import Iterable, Iterator

import torch

from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.config import LearnerConfig
from shield.sim.seeds import Rng
from shield.trainers.backup import annealed_gamma
from shield.trainers.device import batch_factor
from shield.trainers.soap import Soap

LESSONS_PER_ROUND = 20
_BATCH = 1024
_PEAK_RATE = 6e-3


def schedule(lessons: int, config: LearnerConfig, decay: int = 1) -> tuple[float, float]:
    """γ and the learning rate, after so many lessons. The rate falls as a power, `decay`, of the share left."""
    progress = lessons / (config.rounds * LESSONS_PER_ROUND)
    rate = _PEAK_RATE * min(1, (lessons + 1) / 5, ((1 - progress) / 0.7) ** decay + 0.003 / 10 ** (decay - 1))
    return annealed_gamma(progress, config.final_gamma), rate


def batches(lessons: Iterable[list[torch.Tensor]], count: int, rng: Rng) -> Iterator[list[torch.Tensor]]:
    data = [torch.cat(parts) for parts in zip(*lessons, strict=True)]
    device = data[0].device
    for drawn in rng.integers(len(data[0]), size=(count, _BATCH * batch_factor(device))):
        rows = torch.from_numpy(drawn).to(device)
        yield [part.index_select(0, rows) for part in data]


def finite(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.sum().isfinite():
        raise ShieldError("Training turned to NaN. The last checkpoint is kept. Try another --seed.")
    return tensor


def descend(optimiser: Soap, loss: torch.Tensor, rate: float) -> None:
    gradients = torch.autograd.grad(loss, optimiser.matrices)
    # The first layer's gradient has passed through all the others.
    finite(loss + gradients[0].sum())
    optimiser.step(gradients, rate)


def stored(tensors: dict[str, torch.Tensor]) -> dict[str, Array]:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def load_into(tensors: dict[str, torch.Tensor], state: dict[str, Array]) -> None:
    for name, tensor in tensors.items():
        tensor.detach().copy_(torch.tensor(state[name].reshape(tensor.shape)))
