"""SOAP: Adam, run in the eigenbasis of each layer's gradient covariances.

On networks this small a step costs little more than Adam's, and the value comes out much more accurate.
"""

import math

import torch

_MOMENTUM = 0.95
_MEMORY = 0.99
_STEPS_PER_BASIS = 20
# The second moments lag behind a new basis, which could otherwise cause one huge step.
_MAX_STEP = 3.0


class Soap:
    def __init__(self, matrices: list[torch.Tensor]) -> None:
        self.matrices = matrices
        self._steps = torch.zeros((), dtype=torch.int64)
        self._moments = [
            {
                "mean": torch.zeros_like(matrix),
                "square": torch.zeros_like(matrix),
                "left": matrix.new_zeros(len(matrix), len(matrix)),
                "right": matrix.new_zeros(len(matrix.T), len(matrix.T)),
                "left_basis": torch.eye(len(matrix)).to(matrix),
                "right_basis": torch.eye(len(matrix.T)).to(matrix),
            }
            for matrix in matrices
        ]

    def tensors(self) -> dict[str, torch.Tensor]:
        """The whole state, by reference."""
        named = {f"{name}_{i}": tensor for i, each in enumerate(self._moments) for name, tensor in each.items()}
        return {"steps": self._steps, **named}

    @torch.no_grad()
    def step(self, gradients: tuple[torch.Tensor, ...], rate: float) -> None:
        steps = int(self._steps.add_(1))
        rate *= math.sqrt(1 - _MEMORY**steps) / (1 - _MOMENTUM**steps)
        for matrix, gradient, moments in zip(self.matrices, gradients, self._moments, strict=True):
            moments["mean"].lerp_(gradient, 1 - _MOMENTUM)
            moments["left"].addmm_(gradient, gradient.T, beta=_MEMORY, alpha=1 - _MEMORY)
            moments["right"].addmm_(gradient.T, gradient, beta=_MEMORY, alpha=1 - _MEMORY)
            if steps % _STEPS_PER_BASIS == 1:
                for side in ("left", "right"):
                    moments[f"{side}_basis"].copy_(_eigenvectors(moments[side].cpu()).float())
            left, right = moments["left_basis"], moments["right_basis"]
            moments["square"].lerp_((left.T @ gradient @ right).square_(), 1 - _MEMORY)
            direction = (left.T @ moments["mean"] @ right) / (moments["square"].sqrt() + 1e-12)
            matrix.addmm_(left @ direction.clamp_(-_MAX_STEP, _MAX_STEP), right.T, alpha=-rate)


def _eigenvectors(covariance: torch.Tensor) -> torch.Tensor:
    # Dead units leave many equal eigenvalues, on which the solver may not converge. This parts them.
    ridge = torch.linspace(1, 2, len(covariance), dtype=torch.float64) * (1e-12 * covariance.trace() + 1e-30)
    return torch.linalg.eigh(covariance.double() + ridge.diag())[1]
