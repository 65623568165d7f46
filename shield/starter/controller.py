"""A controller that cannot be trusted. Replace it with yours."""

import numpy as np


def control(observation: np.ndarray) -> int:
    """Heads for 1.5 m, though the rail ends at 1 m."""
    position, speed = observation
    return 2 if position + 0.3 * speed < 1.5 else 0
