"""The built-in plants. Each is an ordinary step function."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shield.arrays import Array
from shield.sim import lander

_CARTPOLE_DT = 0.02
_DOUBLE_INTEGRATOR_DT = 0.01
_PENDULUM_DT = 0.05


def cartpole(state: Array, action: Array, gravity: float = 9.8, half_length: float = 0.5, push: float = 10.0) -> Array:
    """CartPole-v1's equations and constants, in SI units, by explicit Euler. Action 1 pushes right."""
    pole_mass, total_mass = 0.1, 1.1
    _, velocity, angle, spin = state.T
    sin, cos = np.sin(angle), np.cos(angle)
    moment = pole_mass * half_length
    thrust = (push * (2 * action - 1) + moment * spin**2 * sin) / total_mass
    spin_rate = (gravity * sin - cos * thrust) / (half_length * (4 / 3 - pole_mass * cos**2 / total_mass))
    acceleration = thrust - moment * spin_rate * cos / total_mass
    return state + _CARTPOLE_DT * np.stack([velocity, acceleration, spin, spin_rate], axis=1)


def double_integrator(state: Array, action: Array) -> Array:
    """x += v dt, then v += u dt. Action 0 is u = -1, and action 1 is u = +1."""
    return state + _DOUBLE_INTEGRATOR_DT * np.stack([state[:, 1], 2.0 * action - 1.0], axis=1)


def pendulum(state: Array, action: Array, gravity: float = 10.0, mass: float = 1.0) -> Array:
    """Pendulum-v1's equations and constants, on its observation: the angle's cosine and sine, and its rate."""
    most_spin = 8.0
    angle = np.arctan2(state[:, 1], state[:, 0])
    spin_rate = 1.5 * gravity * np.sin(angle) + 3 / mass * action[:, 0]
    spin = np.clip(state[:, 2] + _PENDULUM_DT * spin_rate, -most_spin, most_spin)
    angle = angle + _PENDULUM_DT * spin
    return np.stack([np.cos(angle), np.sin(angle), spin], axis=1)


class Builtin(NamedTuple):
    step: Callable[[Array, Array], Array]
    dt: float
    state: list[str]
    actions: list[str] | dict[str, tuple[float, float]]


BUILTINS = {
    "cartpole": Builtin(cartpole, _CARTPOLE_DT, ["x", "x_dot", "theta", "theta_dot"], ["left", "right"]),
    "double-integrator": Builtin(double_integrator, _DOUBLE_INTEGRATOR_DT, ["x", "v"], ["left", "right"]),
    "pendulum": Builtin(pendulum, _PENDULUM_DT, ["cos", "sin", "theta_dot"], {"torque": (-2, 2)}),
    "lunar-lander": Builtin(lander.step, lander.DT, lander.STATE, lander.ACTIONS),
}
BUILTIN_MARGINS = {"lunar-lander": lander.margin}
