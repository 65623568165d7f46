"""States to learn from, for a plant that can be put in any of them."""

import numpy as np

from shield.arrays import Array
from shield.sim.plant import Plant
from shield.sim.seeds import Rng
from shield.trainers.exploration import trial_actions, try_every_action
from shield.trainers.margin import ScaledMargin

# A path is long enough for the distance to change by about _REACH. A shorter one adds up more of the
# network's errors; a longer one blames the state for more of the fallback's mistakes.
_REACH = 0.3
LEAST_STEPS, _MOST_STEPS = 12, 64


def anywhere(plant: Plant, count: int, rng: Rng) -> Array:
    """Mostly in and just around the allowed box, which may be a small part of the region."""
    low, high = plant.allowed_box()
    padding = 0.05 * (high - low)
    near = rng.uniform(low - padding, high + padding, (count - count // 3, len(low)))
    return np.concatenate([plant.region.sample(count // 3, rng), plant.region.nearest(near)])


def jitter(states: Array, widths: Array, rng: Rng, least: float = -2.8, most: float = -1.5) -> Array:
    """Each state moves by its own share of `widths`, from 10^least to 10^most."""
    size = 10 ** rng.uniform(least, most, (len(states), 1))
    return states + size * widths * rng.standard_normal(states.shape)


def path_steps(plant: Plant, margin: ScaledMargin, rng: Rng) -> int:
    states = anywhere(plant, 512, rng)
    reached = try_every_action(plant, states, rng).observation
    change = margin.distance(reached) - margin.distance(states).repeat(len(trial_actions(plant)))
    return int(np.clip(_REACH / (np.quantile(np.abs(change), 0.9) + 1e-9), LEAST_STEPS, _MOST_STEPS))
