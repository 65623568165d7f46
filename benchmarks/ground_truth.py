"""Which states can be kept safe, found with nothing from the learners.

A state counts as recoverable when a search finds actual actions that keep the actual plant within its
constraints for 1,000 steps. A coarse grid solution only orders the search, so its errors can hide a
recoverable state but never invent one.
"""

import hashlib
from functools import wraps
from itertools import product
from pathlib import Path

import numpy as np
from scipy import ndimage

from shield.sim.config_file import load_config
from shield.sim.plant import Plant
from shield.sim.user_code import load_callable

HORIZON = 1000
BEAM_WIDTHS = (1, 16, 256)
GRID_NODES = 250_000
SWEEPS = 400
# Continuous actions: the levels of each part that the search uses, and the uniform draws judged at each state.
LEVELS, DRAWS = 3, 1
STATES, SEED = 10_000, 7000
STATES_IF_CONTINUOUS = 4000
KEPT = Path(__file__).parent.parent / "runs" / "truth"


class GroundTruth:
    def __init__(self, plant: Plant):
        """`plant` is given by a step function."""
        self.plant, self.region = plant, plant.region
        self.continuous = plant.actions.kind == "continuous"
        if self.continuous:
            self.moves = np.array(list(product(*np.linspace(plant.actions.low, plant.actions.high, LEVELS).T)))
        else:
            self.moves = plant.actions.numbers()
        width = len(self.region.low)
        self.shape = (min(round((GRID_NODES / max(len(self.moves) // 4, 1)) ** (1 / width)), 301),) * width
        nodes = np.indices(self.shape).reshape(width, -1).T / (self.shape[0] - 1)
        nodes = self.region.low + nodes * (self.region.high - self.region.low)
        successors = self.successors(nodes).reshape(-1, width)
        self.value = margin = self.margin(nodes)
        for _ in range(SWEEPS):
            self.value = np.minimum(margin, self.guess(successors).reshape(len(nodes), -1).max(axis=1))
        # Where the value is flat, prefer to be central.
        self.value = self.value - 0.01 * np.square(2 * (nodes - self.region.low) / np.ptp(nodes, axis=0) - 1).sum(1)

    def successors(self, states):
        """[states, actions, n]"""
        count = len(self.moves)
        moves = np.resize(self.moves, (len(states) * count, *self.moves.shape[1:]))
        reached = self.plant.system.next_states(states.repeat(count, axis=0), moves)
        return self.region.wrapped(reached).reshape(len(states), count, states.shape[1])

    def margin(self, states):
        limits, (low, high) = self.plant.constraints, self.plant.allowed_box()
        columns = limits.columns(states).T
        by_limit = np.minimum(columns - limits.low, limits.high - columns) / (high - low)
        by_function = limits.function_margins(states).T
        return np.column_stack([by_limit, by_function / np.ptp(by_function, axis=0)]).min(axis=1)

    def guess(self, states):
        position = (states - self.region.low) / (self.region.high - self.region.low)
        outside = np.abs(position - position.clip(0, 1)).sum(axis=1)
        grid = self.value.reshape(self.shape)
        return ndimage.map_coordinates(grid, position.T * (self.shape[0] - 1), order=1, mode="nearest") - outside

    def recoverable(self, states):
        """Whether each state can be kept safe from the next step on, given that it is safe now."""
        found = np.zeros(len(states), dtype=bool)
        possible = self.plant.constraints.hold(states)
        for beam in BEAM_WIDTHS:
            unsolved = np.flatnonzero(possible & ~found)
            for rows in np.array_split(unsolved, 1 + len(unsolved) * beam // 200_000):
                found[rows] = self.search(states[rows], beam)
        return found

    def search(self, starts, beam):
        """Beam search for all starts at once. `owner` says which start each state of the frontier came from."""
        frontier, owner = starts, np.arange(len(starts))
        cell = (self.region.high - self.region.low) / 4000
        mix = np.random.default_rng(0).integers(1, 2**40, size=starts.shape[1] + 1)
        for step in range(HORIZON):
            if not len(owner):
                break
            frontier = self.successors(frontier).reshape(-1, starts.shape[1])
            owner = owner.repeat(len(self.moves))
            keep = np.flatnonzero(self.plant.constraints.hold(frontier))
            score = self.guess(frontier[keep])
            keep = keep[np.argsort(owner[keep] - score / 100)]
            if beam > 1:
                # Near copies would crowd out every other way of going on.
                key = np.column_stack([owner[keep], frontier[keep] // cell]).astype(np.int64) @ mix
                keep = keep[np.sort(np.unique(key, return_index=True)[1])]
            rank = np.arange(len(keep)) - np.searchsorted(owner[keep], owner[keep])
            # The hard part is early on.
            keep = keep[rank < (beam if step < 250 else min(beam, 16))]
            frontier, owner = frontier[keep], owner[keep]
        return np.isin(np.arange(len(starts)), owner)

    def safe_pairs(self, count, seed):
        """States from the box of starts that meet the constraints, actions for each, and which are safe.

        Last comes whether each state is recoverable.
        """
        (low, high), space, rng = self.plant.system.start_box, self.plant.actions, np.random.default_rng(seed)
        states = rng.uniform(low, high, (20 * count, len(low)))
        states = states[self.plant.constraints.hold(states)][:count]
        if self.continuous:
            actions = rng.uniform(space.low, space.high, (len(states), DRAWS, *space.row))
        else:
            actions = np.tile(self.moves, (len(states), 1))
        reached = self.plant.system.next_states(states.repeat(actions.shape[1], axis=0), np.concatenate(actions))
        safe = self.recoverable(self.region.wrapped(reached)).reshape(len(states), -1)
        recoverable = safe.any(axis=1)
        if self.continuous:
            recoverable[~recoverable] = self.recoverable(states[~recoverable])
        return states, actions, safe, recoverable


def kept_on_disk(search):
    """A search takes minutes. Delete runs/truth after changing this file or a built-in plant."""

    @wraps(search)
    def kept(config, *arguments):
        loaded, folder = load_config(config)
        plant = loaded.model_dump(include={"system", "constraints", "margin", "starts"}), loaded.code_digests(folder)
        path = KEPT / f"{hashlib.sha256(repr((search.__name__, plant, arguments)).encode()).hexdigest()[:16]}.npz"
        if not path.exists():
            found = search(config, *arguments)
            KEPT.mkdir(parents=True, exist_ok=True)
            np.savez(path, *found)
        with np.load(path) as stored:
            return list(stored.values())

    return kept


@kept_on_disk
def recoverable_starts(config, count, seed):
    """Uniform on the box of starts, and which of them can be kept safe."""
    plant = Plant(*load_config(config))
    states = np.random.default_rng(seed).uniform(*plant.system.start_box, (count, len(plant.region.low)))
    return states, GroundTruth(plant).recoverable(states)


@kept_on_disk
def reference(config):
    """A plant whose file has an `observe` function is searched in its own states, and judged by what that returns."""
    loaded, folder = load_config(config)
    truth = GroundTruth(Plant(loaded, folder))
    states, *rest = truth.safe_pairs(STATES_IF_CONTINUOUS if truth.continuous else STATES, SEED)
    file = (loaded.system.step or "").partition(":")[0]
    if file and "def observe(" in (folder / file).read_text():
        states = load_callable(f"{file}:observe", folder)(states)
    return states, *rest


def accuracy(guard, config):
    states, actions, safe, recoverable = reference(config)
    overridden = guard.filter_batch(states.repeat(actions.shape[1], axis=0), np.concatenate(actions)).overridden
    passes, admitted = ~overridden.reshape(safe.shape), ~guard.filter_batch(states, guard.fallback(states)).overridden
    return {
        "recoverable": round(recoverable.mean(), 4),
        "coverage": round(admitted[recoverable].mean(), 4),
        "permissiveness": round(passes[safe].mean(), 4),
        "unsafe_pairs_passed": int(passes[~safe].sum()),
    }
