"""Reading a Gymnasium environment's spaces and time step, and checking them against a shield."""

from numbers import Real
from typing import Any

from gymnasium import Env, Space, spaces
from gymnasium.vector import VectorEnv

from shield.errors import ShieldError
from shield.manifest import Manifest
from shield.spaces import DeclaredBounds, describe_space

AnyEnv = Env[Any, Any] | VectorEnv[Any, Any, Any]


def time_step(env: AnyEnv) -> float | None:
    """Seconds for each step, if the environment says: Gymnasium's own use `dt` or `tau`."""
    for name in ("dt", "tau"):
        if isinstance(env, VectorEnv) and hasattr(env.unwrapped, "call"):
            # Asking a worker process for an attribute that it lacks would kill it.
            found = env.unwrapped.call("has_wrapper_attr", name)[0]
            value = env.unwrapped.call(name)[0] if found else None
        elif isinstance(env, VectorEnv):
            value = getattr(env.unwrapped, name, None)
        else:
            value = env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
        if isinstance(value, Real):
            return float(value)
    return None


def check_fit(manifest: Manifest, env: AnyEnv, check_bounds: bool = True) -> None:
    """Refuse an environment whose spaces or time step are not those that the shield was made for."""
    observation_space, action_space = _spaces(env)
    manifest.check_fit(_describe(observation_space), _describe(action_space), time_step(env))
    if check_bounds and isinstance(observation_space, spaces.Box):
        _check_bounds(manifest.declared_bounds, observation_space, _spaces(env.unwrapped)[0])


def _check_bounds(trained_on: DeclaredBounds | None, space: spaces.Box, unwrapped: Space[Any]) -> None:
    """Other bounds are the sign of other units, as after a wrapper that normalises observations."""
    if trained_on is None and isinstance(unwrapped, spaces.Box) and unwrapped.shape == space.shape:
        trained_on = DeclaredBounds.of(unwrapped.low, unwrapped.high)
    if trained_on is not None and trained_on != DeclaredBounds.of(space.low, space.high):
        raise ShieldError(
            f"The environment's observation space is {space}, but this shield expects {trained_on}. "
            "Put the shield inside any wrapper that rescales observations. "
            "If the units are the shield's all the same, pass check_bounds=False."
        )


def _spaces(env: AnyEnv) -> tuple[Space[Any], Space[Any]]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def _describe(space: Space[Any]) -> str:
    if isinstance(space, spaces.Discrete):
        return describe_space("discrete", int(space.n), int(space.start))
    return describe_space("box", space.low.size) if isinstance(space, spaces.Box) else str(space)
