"""The two ways in which a value for continuous actions is learned."""

from typing import NamedTuple

from shield.sim.plant import Plant
from shield.trainers.backup import Shaping
from shield.trainers.loss import Costs

_ROBOT_NOISE = 0.2


class Recipe(NamedTuple):
    action_noise: float
    """The value is that of a fallback with this much Gaussian noise, as a share of the actions' range."""
    thresholds: tuple[float, float]
    """Where calibration is likely to end up, and so where the shield runs in training."""
    focus: float
    """Errors count in full up to this far above the lowest threshold."""
    loop_share: float
    """Of the episodes, those that run the hostile loop."""
    shaping: Shaping
    costs: Costs


def choose_recipe(plant: Plant) -> Recipe:
    """Near contacts, a recovery that works only if every step is just so cannot be told from one that fails.

    Noise ranks such states below the sturdy ones. The threshold then lies high, so high values must be honest too.
    """
    noise = plant.config.learner.action_noise
    if noise is None:
        noise = _ROBOT_NOISE * plant.system.is_mujoco
    if noise:
        return Recipe(noise, (0.05, 0.9), 0.8, 0.4, Shaping(lift=0.01, margin_share=0.5), Costs(optimism_with_room=2))
    return Recipe(0.0, (0.05, 0.2), 0.0, 0.25, Shaping(margin_share=0.5), Costs(leak=30))
