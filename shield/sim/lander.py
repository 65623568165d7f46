"""A lunar lander over flat ground, with the observations and actions of Gymnasium's LunarLander-v3.

It is one rigid body with steady engines, so that a batch steps at once. Lengths are in Box2D's metres.
"""

import numpy as np

from shield.arrays import Array

DT = 0.02
STATE = ["x", "y", "x_dot", "y_dot", "theta", "theta_dot", "leg_1", "leg_2"]
ACTIONS = ["idle", "left", "main", "right"]

_WIDTH, _HEIGHT, _GROUND, _GRAVITY = 20.0, 40 / 3, 10 / 3, 10.0
# The observation is (x, y, x_dot, y_dot, theta, theta_dot) less this offset, in these units.
_OFFSET = np.array([_WIDTH / 2, _GROUND + 0.6, 0, 0, 0, 0])
_UNIT = np.array([_WIDTH / 2, _HEIGHT / 2, 5, 7.5, 1, 2.5])
# Of the hull and both legs, stretched out. The centres are heights above the point whose position is observed.
_MASS, _INERTIA, _CENTRE, _HULL_CENTRE = 4.95889, 0.91114, 0.09000, 0.10131
_FOOT_OUT, _FOOT_DOWN, _FLOOR = 0.891, 0.628, 0.99 * _GROUND
# A leg gives way past this force, and then straightens at this speed.
_LEG_FORCE, _LEG_SPEED, _FRICTION = 45.0, 0.27, 0.14
_CONTACT_PASSES, _SKIN = 4, 0.005
_RADIUS = 1.8503


def in_metres(observation: Array) -> Array:
    """Rows of x, y, x_dot, y_dot, theta and theta_dot, each [B]. Speeds are those of the hull's centre."""
    return np.ascontiguousarray((observation[:, :6] * _UNIT + _OFFSET).T)


def margin(observation: Array) -> Array:
    """Fisac et al. (2019): fly clear of the window's edges, or else be over the pad, upright and not falling fast."""
    x, y, _, y_dot, theta, _ = in_metres(observation)
    flying = np.minimum.reduce([x, _WIDTH - x, y - _GROUND, _HEIGHT - y]) - _RADIUS
    landing = np.minimum.reduce([10 * (0.2618 - np.abs(theta)), x - 8 - _RADIUS, 12 - x - _RADIUS, y_dot + 1.6])
    return np.maximum(flying, landing)


def step(observation: Array, action: Array) -> Array:
    """By semi-implicit Euler, as Box2D. The legs' flags are outputs alone."""
    x, y, x_dot, y_dot, theta, spin = in_metres(observation)
    sin, cos = np.sin(theta), np.cos(theta)
    shift = spin * (_HULL_CENTRE - _CENTRE)
    main, side = 13 * 4 / 30 * (action == 2), 0.6 * 0.4 * np.array([0, -1, 0, 1])[action]
    # Gymnasium places the side engines on an ellipse, so their lever depends on the angle.
    lever = (17 * sin**2 + 14 * cos**2) / 30 - _CENTRE
    velocity = np.stack(
        [
            x_dot + shift * cos + (side * cos - main * sin) / _MASS,
            y_dot + shift * sin + (side * sin + main * cos) / _MASS - _GRAVITY * DT,
            spin - side * lever / _INERTIA,
        ]
    )
    pose = np.stack([x - _CENTRE * sin, y + _CENTRE * cos, theta])
    touching = np.zeros((2, len(x)))
    if (low := np.flatnonzero(y < _FLOOR + 1.3)).size:
        velocity[:, low], touching[:, low] = _on_legs(pose[:, low], velocity[:, low])

    (x, y, theta), (x_dot, y_dot, spin) = pose + DT * velocity, velocity
    sin, cos, shift = np.sin(theta), np.cos(theta), spin * (_HULL_CENTRE - _CENTRE)
    hull = [x + _CENTRE * sin, y - _CENTRE * cos, x_dot - shift * cos, y_dot - shift * sin, theta, spin]
    return np.concatenate([(np.stack(hull, axis=1) - _OFFSET) / _UNIT, touching.T], axis=1)


def _on_legs(pose: Array, velocity: Array) -> tuple[Array, Array]:
    """The velocity [3, B] after the ground has pushed on each foot, and which feet touch it, [2, B]."""
    sin, cos, down = np.sin(pose[2]), np.cos(pose[2]), _FOOT_DOWN + _CENTRE
    out = np.array([[_FOOT_OUT], [-_FOOT_OUT]])
    across, up = out * cos + down * sin, out * sin - down * cos
    gap = pose[1] + up - _FLOOR
    least_rise = np.minimum(-gap / DT, _LEG_SPEED)
    pushed, dragged = np.zeros((2, *gap.shape))
    for foot in (0, 1) * _CONTACT_PASSES:
        lack = least_rise[foot] - velocity[1] - velocity[2] * across[foot]
        push = np.clip(lack / (1 / _MASS + across[foot] ** 2 / _INERTIA), -pushed[foot], _LEG_FORCE * DT - pushed[foot])
        pushed[foot] += push
        slip, grip = velocity[0] - velocity[2] * up[foot], _FRICTION * pushed[foot]
        drag = np.clip(-slip / (1 / _MASS + up[foot] ** 2 / _INERTIA), -grip - dragged[foot], grip - dragged[foot])
        dragged[foot] += drag
        velocity = velocity + np.stack([drag / _MASS, push / _MASS, (push * across[foot] - drag * up[foot]) / _INERTIA])
    return velocity, gap + DT * (velocity[1] + velocity[2] * across) < _SKIN
