"""Running a flight recording through a shield, to see where it would decide otherwise."""

from typing import Any

import numpy as np

from shield.actions import ContinuousActions
from shield.arrays import Array
from shield.decision import Reason
from shield.errors import ShieldError
from shield.loop.recording import Recording
from shield.runtime import Shield
from shield.spaces import Record

_SAME_ACTION = 1e-4


class Difference(Record):
    tick: int
    time: float
    recorded_reason: str
    recorded_action: Any
    reason: str
    action: Any


class Replay(Record):
    ticks: int
    same_file: bool
    differences: int
    newly_passed: int
    newly_overridden: int
    first_differences: list[Difference]


def replay(recording: Recording, guard: Shield, listed: int = 20) -> Replay:
    """Each tick is judged at its recorded observation, so this cannot tell where other actions would have led."""
    header, ticks, space = recording.header, recording.ticks, guard.manifest.actions
    recorded = header.observations, header.actions.describe()
    if recorded != (guard.manifest.observations.names, space.describe()):
        raise ShieldError(
            f"The recording has the observations {', '.join(recorded[0])} and the actions {recorded[1]}, but this "
            f"shield has {', '.join(guard.manifest.observations.names)} and {space.describe()}."
        )
    guard.manifest.check_time_step(header.period)
    if (ticks["reason"] > max(Reason)).any():
        raise ShieldError("The recording is damaged, or from a later release: it has a reason that is not known.")
    actions, reasons = _decide(recording, guard)
    slack = _SAME_ACTION * 2 * space.scale()[1] if isinstance(space, ContinuousActions) else 0
    moved = ~(np.abs(actions - ticks["applied"]) <= slack).all(axis=tuple(range(1, actions.ndim)))
    rows = np.flatnonzero(moved | (reasons != ticks["reason"]))
    return Replay(
        ticks=len(ticks),
        same_file=header.checksum == guard.manifest.checksum,
        differences=len(rows),
        newly_passed=int(((reasons == 0) & (ticks["reason"] != 0)).sum()),
        newly_overridden=int(((reasons != 0) & (ticks["reason"] == 0)).sum()),
        first_differences=[
            Difference(
                tick=ticks["number"][row],
                time=ticks["time"][row],
                recorded_reason=Reason(ticks["reason"][row]).name,
                recorded_action=ticks["applied"][row].tolist(),
                reason=Reason(reasons[row]).name,
                action=actions[row].tolist(),
            )
            for row in rows[:listed]
        ],
    )


def _decide(recording: Recording, guard: Shield) -> tuple[Array, Array]:
    ticks, columns = recording.ticks, [column.name for column in guard.manifest.memory]
    if not columns or columns == recording.header.memory or not len(ticks):
        memory = ticks["memory"].reshape(len(ticks), len(columns)) if columns else None
        decisions = guard.filter_batch(ticks["observation"], ticks["proposed"], memory)
        return decisions.action, decisions.reason
    # The recorded memory means nothing to this file, so it keeps its own.
    memory, actions, reasons = guard.initial_memory(budget=False), [], []
    for observation, proposed in zip(ticks["observation"], ticks["proposed"], strict=True):
        action, _, _, reason, memory = guard.filter(observation, proposed, memory)
        actions.append(guard.action_row(action))
        reasons.append(reason)
    return np.array(actions), np.array(reasons)
