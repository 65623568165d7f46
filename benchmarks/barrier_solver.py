"""The exact solver on a million states with four actions, beside stormpy on the same model (Linux only).

pip install "stormpy>=2"
python benchmarks/barrier_solver.py [STATES]
"""

import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

ACTIONS = 4


def build(name, states):
    """Next states, [pairs, outcomes], each as likely as the others. `states` itself stands for damage."""
    rng, own = np.random.default_rng(0), np.arange(states, dtype=np.int32).repeat(ACTIONS)
    if name == "chain":
        return own[:, None] + 1
    if name == "shuffled chain":
        order = np.append(rng.permutation(states), states).astype(np.int32)
        return order[np.argsort(order)[own] + 1][:, None]
    reached = rng.integers(states, size=(len(own), 3), dtype=np.int32)
    reached[rng.random(len(own)) < 0.25, 0] = states
    return np.sort(reached)


def best_of_three(call):
    times = []
    for _ in range(3):
        begun = time.perf_counter()
        result = call()
        times.append(round(time.perf_counter() - begun, 3))
    return {"first_seconds": times[0], "seconds": min(times)}, result


def ours(name, states):
    from shield.trainers.barrier import END, solve

    reached = build(name, states)
    pair = np.arange(len(reached), dtype=np.int32).repeat(reached.shape[1])
    damage = reached.ravel() == states
    reached = np.where(damage, np.int32(END), reached.ravel())
    timing, need = best_of_three(lambda: solve(states, ACTIONS, pair, reached, damage))
    return timing | {"megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000}, need.min(axis=1) == 0


def storm(name, states):
    """Only the graph search is timed, not the building of the model."""
    from stormpy import developer
    from stormpy.developer import storage

    reached = build(name, states)
    builder = storage.SparseMatrixBuilder(force_dimensions=False, has_custom_row_grouping=True)
    for pair, row in enumerate([*reached.tolist(), [states]]):
        if pair % ACTIONS == 0:
            builder.new_row_group(pair)
        for state in sorted(set(row)):
            builder.add_next_value(pair, state, row.count(state) / len(row))
    labels = storage.StateLabeling(states + 1)
    labels.add_label("init")
    labels.add_label_to_state("init", 0)
    model = storage.SparseMdp(storage.SparseModelComponents(builder.build(), labels))
    anywhere, damaged = storage.BitVector(states + 1, True), storage.BitVector(states + 1, [states])
    timing, (never, _) = best_of_three(lambda: developer.perform_prob01_min(model, anywhere, damaged))
    return timing, np.isin(np.arange(states), list(never))


if __name__ == "__main__":
    states = int([*sys.argv, 1_000_000][1])
    for name in ("chain", "shuffled chain", "random"):
        row, answers = {"model": name, "states": states}, []
        for solver in (ours, storm) if states <= 1_000_000 else (ours,):
            # A process each, so that memory is each one's own.
            with ProcessPoolExecutor(1) as process:
                row[solver.__name__], safe = process.submit(solver, name, states).result()
            answers.append(safe)
        assert np.array_equal(answers[0], answers[-1])
        print(json.dumps(row | {"safe_states": int(answers[0].sum())}), flush=True)
