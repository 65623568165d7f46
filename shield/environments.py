"""Reading a Gymnasium environment's spaces and time step, and checking them against a shield."""

import re
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import Env, Space, spaces
from gymnasium.vector import VectorEnv

import shield.envs  # noqa: F401  (registers the shipped environments for all who work with Gymnasium)
from shield.arrays import Array
from shield.env_spaces import describe_actions, describe_observations, read_bounds
from shield.errors import ShieldError
from shield.manifest import Manifest
from shield.spaces import DeclaredBounds

AnyEnv = Env[Any, Any] | VectorEnv[Any, Any, Any]


# Gymnasium's wrappers that change the units or the timing, and keep the shapes.
_ALTERING = re.compile(
    r"<(NormalizeObservation|RescaleObservation|DelayObservation|MaxAndSkipObservation|StickyAction|RepeatAction)\b"
)


def time_step(env: AnyEnv) -> float | None:
    """Seconds for each step, if the environment says."""
    # The cart-pole calls it tau. Elsewhere, that is as likely to be a time constant.
    is_cartpole = _attribute(env, "polemass_length") is not None
    value = _attribute(env, "tau" if is_cartpole else "dt")
    return float(value) if isinstance(value, Real) else None


def altering_wrappers(env: AnyEnv) -> list[str]:
    inner = env.unwrapped.call("__str__")[0] if hasattr(env.unwrapped, "call") and isinstance(env, VectorEnv) else ""
    return sorted(_ALTERING.findall(f"{env}{inner}"))


def map_tiles(env: AnyEnv) -> list[str] | None:
    """A grid world's rows, from `desc` as in FrozenLake or `shape` as in CliffWalking."""
    space = _spaces(env)[0]
    if not isinstance(space, spaces.Discrete):
        return None
    tiles, shape = _attribute(env, "desc"), _attribute(env, "shape")
    if tiles is None and isinstance(shape, tuple) and np.prod(shape) == space.n:
        tiles = np.full(shape, ".")
    if not isinstance(tiles, np.ndarray) or tiles.ndim != 2 or tiles.size != space.n:
        return None
    return ["".join(row) for row in tiles.astype("U1")]


def with_own_mask(masks: Array, info: dict[str, Any]) -> Array:
    """Our masks [..., actions], less what the environment's own rules out, where that leaves anything."""
    if "action_mask" not in info:
        return masks
    both = masks & np.asarray(info["action_mask"], dtype=bool)
    return np.where(both.any(axis=-1, keepdims=True), both, masks)


def describe_spaces(env: AnyEnv) -> tuple[str, str]:
    observation_space, action_space = _spaces(env)
    return describe_observations(observation_space), describe_actions(action_space)


def check_fit(manifest: Manifest, env: AnyEnv, check_bounds: bool = True) -> None:
    """Refuse an environment whose spaces or time step are not those that the shield was made for."""
    manifest.check_fit(*describe_spaces(env), time_step(env))
    if (found := altering_wrappers(env)) != manifest.altering_wrappers:
        raise ShieldError(
            f"The environment is wrapped in {found}, and this shield was trained with {manifest.altering_wrappers}. "
            "Put the shield inside any wrapper that rescales or delays observations, or repeats actions."
        )
    if manifest.barrier and manifest.barrier.tiles and map_tiles(env) not in (None, manifest.barrier.tiles):
        raise ShieldError("This shield's barrier was made for another map. Train a shield for this one.")
    observation_space = _spaces(env)[0]
    if isinstance(observation_space, spaces.Dict):
        observation_space = spaces.Dict(
            [(part.key, observation_space[part.key]) for part in manifest.observations.parts]
        )
    if check_bounds and read_bounds(observation_space) is not None:
        _check_bounds(manifest.declared_bounds, observation_space, _spaces(env.unwrapped)[0])


def _check_bounds(trained_on: DeclaredBounds | None, space: Space[Any], unwrapped: Space[Any]) -> None:
    """Other bounds are the sign of other units, as after a wrapper that normalises observations."""
    if trained_on is None and isinstance(unwrapped, spaces.Box) and unwrapped.shape == space.shape:
        trained_on = read_bounds(unwrapped)
    if trained_on is not None and trained_on != read_bounds(space):
        raise ShieldError(
            f"The environment's observation space is {space}, but this shield expects {trained_on}. "
            "Put the shield inside any wrapper that rescales observations. "
            "If the units are the shield's all the same, pass check_bounds=False."
        )


def _attribute(env: AnyEnv, name: str) -> Any:
    if not isinstance(env, VectorEnv):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    if not hasattr(env.unwrapped, "call"):
        return getattr(env.unwrapped, name, None)
    # Asking a worker process for an attribute that it lacks would kill it.
    return env.unwrapped.call(name)[0] if env.unwrapped.call("has_wrapper_attr", name)[0] else None


def _spaces(env: AnyEnv) -> tuple[Space[Any], Space[Any]]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space
