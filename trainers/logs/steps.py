"""The steps that logs hold: from a row's state, by its action, to the next row's state."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shield.actions import Actions, ContinuousActions
from shield.arrays import Array
from shield.errors import ShieldError
from shield.sim.config import Config, LoggedDamage
from shield.trainers.logs.table_file import TableFile

# Two rows are one step apart if their times differ from that by no more than this share of a step.
_JITTER = 0.25
_NO_NUMBER = 10**15
_HELD_OUT_EVERY, _LEAST_PIECES = 5, 20


class Steps(NamedTuple):
    observation: Array
    action: Array
    reward: Array
    reached: Array
    """The observation itself, after an ending whose last state was not logged."""
    terminated: Array
    has_next: Array
    begins: Array
    """Whether this is the first step of an episode, or the first after a gap."""

    def at(self, rows: Array) -> "Steps":
        return Steps(*(part[rows] for part in self))

    def held_out(self) -> Array:
        """Every fifth episode. A log of a few long ones is cut into pieces first."""
        begins = self.begins.copy()
        if begins.sum() < _LEAST_PIECES:
            begins[:: max(len(begins) // _LEAST_PIECES, 1)] = True
        return np.cumsum(begins) % _HELD_OUT_EVERY == 0


def joined(parts: list[Steps]) -> Steps:
    return Steps(*map(np.concatenate, zip(*parts, strict=True)))


def read_steps(path: Path, config: Config, space: Actions) -> Steps:
    system, logs = config.system, config.system.logs
    assert logs is not None
    acts = space.names if space.row else [logs.action]
    damage = config.damage.column if isinstance(config.damage, LoggedDamage) else None
    numeric = [*system.state, *acts, *filter(None, [logs.time, logs.reward])]
    file = TableFile(path, list(dict.fromkeys([*numeric, *filter(None, [logs.episode, logs.terminated, damage])])))
    file.check_decimal_marks(numeric)
    states = np.stack([file.numbers(name) for name in system.state], axis=1)
    if logs.numbered:
        ((name, (low, high)),) = system.state.items()
        file.refuse(
            ~np.isin(states[:, 0], np.arange(low, high + 1)), name, f"which is no state from {low:g} to {high:g}."
        )
    actions, count = _read_actions(file, acts, space), len(states)
    terminated: Array = file.flags(logs.terminated) if logs.terminated else np.zeros(count, dtype=bool)
    rewards = file.numbers(logs.reward, may_be_empty=True) if logs.reward else np.zeros(count)
    # Damage travels as a reward of -1, which is what LoggedDamage looks for.
    rewards = -1.0 * file.flags(damage) if damage else rewards

    order, linked = _links(file, config, path)
    acted: Array = ~np.logical_or.reduce(np.isnan(actions), axis=1)
    for name in acts:
        file.refuse(file.is_empty(name) & _unsorted(linked & ~terminated[order], order), name, "in mid-episode.")
    if logs.reward and not damage:
        file.refuse(np.isnan(rewards) & acted, logs.reward, "which is not a finite number.")
        misplaced = ~acted & (np.nan_to_num(rewards) != 0)
        file.refuse(
            misplaced, logs.reward, "in a row with no action. Put each reward beside the action that earned it."
        )
    states, actions, acted, rewards = states[order], actions[order], acted[order], rewards[order]
    terminated = terminated[order]
    # A last row, with no action, speaks of the step that led to it.
    last = np.flatnonzero(linked & ~np.roll(acted, -1))
    terminated[last] |= terminated[last + 1]
    if damage:
        rewards[last] = np.minimum(rewards[last], rewards[last + 1])
    # What follows a termination is a new episode, unless it is that last row.
    linked &= ~(terminated & np.roll(acted, -1))
    reached = np.where(linked[:, None], np.roll(states, -1, axis=0), states)
    actions = np.nan_to_num(actions) if space.row else np.nan_to_num(actions[:, 0]).astype(np.int64)
    steps = Steps(states, actions, rewards, reached, terminated, linked, ~np.roll(linked & acted, 1))
    return steps.at(acted & (linked | terminated | (bool(damage) & (rewards < 0))))


def _read_actions(file: TableFile, columns: list[str], space: Actions) -> Array:
    """[rows, parts], with NaN where there is none."""
    if isinstance(space, ContinuousActions):
        return np.stack([file.numbers(name, may_be_empty=True) for name in columns], axis=1)
    # If any name is a number, such as -1, then the log holds names and no indices.
    numbered = {name: float(name) for name in space.names if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", name)}
    meanings = np.array(
        [numbered.get(name, index + _NO_NUMBER * bool(numbered)) for index, name in enumerate(space.names)]
    )
    words = {name: int(meaning) for name, meaning in zip(space.names, meanings, strict=True) if name not in numbered}
    logged = file.numbers(columns[0], words, may_be_empty=True)
    file.refuse(
        ~np.isin(logged, meanings) & ~np.isnan(logged), columns[0], f"which is none of {', '.join(space.names)}."
    )
    order = np.argsort(meanings)
    return np.where(np.isnan(logged), np.nan, order[np.searchsorted(meanings[order], logged) % len(order)])[:, None]


def _links(file: TableFile, config: Config, path: Path) -> tuple[Array, Array]:
    """An order of the rows, and whether each in that order is followed by its next step."""
    logs, dt, order = config.system.logs, config.system.dt, np.arange(len(file.rows))
    assert logs is not None
    episodes = file.labels(logs.episode) if logs.episode else np.zeros(len(order), dtype=int)
    if logs.time:
        # With times to go by, the rows of several episodes may be mixed. Episodes stay in their order in the file.
        _, first, which = np.unique(episodes, return_index=True, return_inverse=True)
        order = np.argsort(first[which], kind="stable")
    linked = np.diff(episodes[order]) == 0
    if logs.time:
        assert dt is not None
        apart = np.diff(file.seconds(logs.time)[order])
        hint = "" if logs.episode else " If a new episode begins there, name a column under logs.episode."
        file.refuse(
            _unsorted(np.append(False, linked & (apart < 0)), order), logs.time, f"so time runs backwards.{hint}"
        )
        on_time = np.abs(apart - dt) <= _JITTER * dt
        if linked.any() and on_time[linked].mean() < 0.5:
            raise ShieldError(
                f"{path}: most rows are about {np.median(apart[linked]):.6g} apart in '{logs.time}', but system.dt is "
                f"{dt:g}. Give the time in the same unit as dt, with one row for each step."
            )
        linked &= on_time
    return order, np.append(linked, False)


def _unsorted(values: Array, order: Array) -> Array:
    restored = np.empty_like(values)
    restored[order] = values
    return restored
