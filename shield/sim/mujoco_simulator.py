"""The simulator inside a Gymnasium MuJoCo environment."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import mujoco
import numpy as np

from shield.arrays import Array
from shield.errors import ShieldError, suggest
from shield.sim.config import Config

_STATE = mujoco.mjtState.mjSTATE_PHYSICS | mujoco.mjtState.mjSTATE_WARMSTART
_DIVERGED = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)
# Geoms that are further apart than this, in metres, count as this far.
_FAR = 10.0

# MuJoCo would write its warnings into the working directory. `check` reports those that matter.
if mujoco.get_mju_user_warning() is None:
    mujoco.set_mju_user_warning(lambda message: None)


class MujocoSimulator:
    def __init__(self, env: Any, config: Config) -> None:
        """`env` is unwrapped."""
        self._env, self._model, self._data = env, env.model, env.data
        self._warnings = self._data.warning.number[_DIVERGED]
        self._size = mujoco.mj_stateSize(self._model, _STATE)
        self._pairs = [
            (self._find("geom", first, "no_contact").id, self._find("geom", second, "no_contact").id)
            for first, others in config.no_contact.items()
            for second in others
        ]
        self._starts = {self._position_of(joint): box for joint, box in config.starts.items()}
        # Any velocity is possible in any pose, while a changed pose may be inside the floor.
        self.loose = np.isin(np.arange(self._size), self._model.nq + np.arange(self._model.nv))

    def save(self) -> Array:
        state = np.empty(self._size)
        mujoco.mj_getState(self._model, self._data, state, _STATE)
        return state

    def restore(self, state: Array) -> None:
        mujoco.mj_setState(self._model, self._data, state, _STATE)

    def check(self, who: str) -> None:
        """MuJoCo answers NaN by going back to its first pose, which would look like a recovery."""
        if np.count_nonzero(self._warnings):
            self._warnings[:] = 0
            raise ShieldError(
                f"{who} diverged: MuJoCo met a huge or NaN position, speed or acceleration. In the model, try a "
                "smaller timestep, more damping or armature, or weaker actuators. Any checkpoint is kept."
            )

    def refresh(self, contacts: bool) -> None:
        """After a step, positions and contacts are those from before its last part."""
        if contacts:
            mujoco.mj_forward(self._model, self._data)
        else:
            mujoco.mj_kinematics(self._model, self._data)

    def gaps(self) -> list[float]:
        """The distance within each pair of `no_contact`, which is negative where they overlap."""
        return [mujoco.mj_geomDistance(self._model, self._data, *pair, _FAR, None) for pair in self._pairs]

    def way_to_disturb(self, name: str) -> Callable[[float], None]:
        """push:BODY:AXIS is a force in newtons. mass:BODY and friction:GEOM are factors on the model's own."""
        key, (kind, _, part) = f"system.disturbances.{name}", name.partition(":")
        if kind == "push" and part[-2:] in (":x", ":y", ":z"):
            force = self._data.xfrc_applied[self._find("body", part[:-2], key).id]
            return partial(force.__setitem__, "xyz".index(part[-1]))
        if kind == "mass":
            body = self._find("body", part, key)
            views = [body.mass, body.inertia]
        elif kind == "friction":
            views = [self._find("geom", part, key).friction[:1]]
        else:
            raise ShieldError(f"{key}: Expected push:BODY:x (or y, z), mass:BODY or friction:GEOM.")
        own, scratch = [view.copy() for view in views], mujoco.MjData(self._model)

        def scale(factor: float) -> None:
            if factor <= 0:
                raise ShieldError(f"{key}: This is a factor on the model's own value, such as [0.8, 1.2].")
            if views[0][0] != factor * own[0][0]:
                for view, values in zip(views, own, strict=True):
                    view[:] = factor * values
                # MuJoCo keeps constants that follow from the masses.
                mujoco.mj_setConst(self._model, scratch)

        return scale

    @contextmanager
    def posed(self) -> Iterator[None]:
        """A reset within this draws the joints under `starts`, before any observation is taken."""
        env, drawn = self._env, list[bool]()

        def set_state(positions: Array, velocities: Array) -> None:
            positions = positions.copy()
            for address, (low, high) in self._starts.items():
                positions[address] = env.np_random.uniform(low, high)
            drawn.append(True)
            type(env).set_state(env, positions, velocities)

        env.set_state = set_state
        try:
            yield
        finally:
            del env.set_state
        if self._starts and not drawn:
            raise ShieldError("starts: this environment's reset does not call set_state, so no joint can be set.")

    def _position_of(self, name: str) -> int:
        joint = self._find("joint", name, "starts")
        if joint.type[0] not in (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)):
            raise ShieldError(f"starts.{name}: only a hinge or a slide has one number for its position.")
        return int(joint.qposadr[0])

    def _find(self, kind: str, name: str, key: str) -> Any:
        count = {"geom": self._model.ngeom, "joint": self._model.njnt, "body": self._model.nbody}[kind]
        parts = {part.name: part for part in map(getattr(self._model, kind), range(count)) if part.name}
        if name not in parts:
            raise ShieldError(f"{key}: The model has no {kind} '{name}'. {suggest(name, parts)}")
        return parts[name]
