"""The settings with which a value for continuous actions is learned, by the kind of plant."""

from typing import NamedTuple

import numpy as np

from shield.sim.config import LearnerConfig
from shield.sim.plant import Plant
from shield.trainers.backup import Shaping
from shield.trainers.experience import DOUBT_WEIGHT
from shield.trainers.loss import Costs

_ROBOT_NOISE = 0.2
_SECONDS_AHEAD, _LEAST_GAMMA, _MOST_GAMMA = 4.0, 0.99, 0.999


class Recipe(NamedTuple):
    action_noise: float
    """The value is that of a fallback with this much Gaussian noise, as a share of the actions' range."""
    thresholds: tuple[float, float]
    """Where calibration is likely to end up, and so where the shield runs in training."""
    focus: float
    """Errors count in full up to this far above the lowest threshold."""
    loop_share: float
    """Of the episodes, those that run the hostile loop."""
    episodes: int
    taught: int
    """The states of each episode's stint that are learned from."""
    replayed: int
    """The steps' worth of earlier stints that each lesson takes up again."""
    doubt_weight: float
    shaping: Shaping
    costs: Costs


_EXACT = Recipe(
    action_noise=0.0,
    thresholds=(0.05, 0.2),
    focus=0.0,
    loop_share=0.25,
    episodes=1024,
    taught=4,
    replayed=0,
    doubt_weight=DOUBT_WEIGHT / 20,
    shaping=Shaping(margin_share=0.5),
    costs=Costs(leak=30),
)


def choose_recipe(plant: Plant, batch_factor: int) -> Recipe:
    """Near contacts, a recovery that works only if every step is just so cannot be told from one that fails.

    Noise ranks such states below the sturdy ones. The threshold then lies high, so high values must be honest too.
    """
    noise, system = plant.config.learner.action_noise, plant.system
    if noise is None:
        noise = _ROBOT_NOISE * system.is_mujoco
    recipe = _EXACT._replace(episodes=_EXACT.episodes * (1 if system.has_resets else batch_factor))
    # Many episodes teach more than few, but a robot's steps are dear, and so are a placeable environment's long paths.
    if system.has_resets and (system.is_mujoco or system.placeable or system.loose is None):
        recipe = recipe._replace(episodes=256, taught=16, replayed=48, doubt_weight=DOUBT_WEIGHT)
    if (objective := plant.config.learner.objective) != "safety":
        # Such a value makes no shield, so nothing passes, and the policy drives the loop itself.
        costs = Costs(optimism_with_room=1, optimism_near_edge=1, leak=0)
        return recipe._replace(
            thresholds=(2, 2), focus=2, loop_share=0.4, shaping=Shaping(objective=objective), costs=costs
        )
    if not noise:
        return recipe
    return recipe._replace(
        action_noise=noise,
        thresholds=(0.05, 0.9),
        focus=0.8,
        loop_share=0.4,
        shaping=recipe.shaping._replace(lift=0.01),
        costs=Costs(optimism_with_room=2),
    )


def with_final_gamma(config: LearnerConfig, recipe: Recipe, dt: float | None) -> LearnerConfig:
    """A noisy fallback fails sooner or later, so at the usual γ every value would sink. It looks seconds ahead."""
    if not recipe.action_noise or config.final_gamma != LearnerConfig().final_gamma:
        return config
    gamma = np.clip(1 - dt / _SECONDS_AHEAD, _LEAST_GAMMA, _MOST_GAMMA) if dt else _LEAST_GAMMA
    return config.model_copy(update={"final_gamma": float(gamma)})
