"""Where the networks train."""

import torch

from shield.errors import ShieldError

# On a GPU, a step should cost about the same at this many times the rows, so it gets that many.
_GPU_BATCH_FACTOR = 4


def open_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.ones(1, device=device).add(1).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ShieldError(
            f"learner.device: torch {torch.__version__} cannot use '{name}' here. {str(error).splitlines()[0][:200]}\n"
            "Check the name and the driver, install a build of torch for your GPU, or use cpu."
        ) from error
    return device


def batch_factor(device: torch.device) -> int:
    return 1 if device.type == "cpu" else _GPU_BATCH_FACTOR
