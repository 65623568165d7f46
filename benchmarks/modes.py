"""The time of one decision, for each shipped shield in each override mode. Modes take turns, to share any drift.

make shields
python benchmarks/modes.py runs
"""

import json
import sys
from pathlib import Path

import numpy as np
from runtime import microseconds

from shield import Shield
from shield.manifest import MemoryColumn, Override
from shield.trainers.export import open_run
from shield.trainers.graph import shield_file

MODES = {
    "switch": {"override": Override(mode="switch")},
    "nearest": {"override": Override(mode="nearest")},
    "smooth": {"override": Override(mode="smooth", max_fall=0.2)},
    "hold": {"override": Override(mode="nearest", hold_steps=20), "memory": [MemoryColumn(name="hold", start=0)]},
}
TURNS, CALLS = 5, 2000

if __name__ == "__main__":
    for config in sorted((Path(__file__).parent.parent / "configs").glob("*.yaml")):
        shipped, trainee = Shield.load(config.stem).manifest, open_run(Path(sys.argv[1]) / config.stem)
        critic, rng = trainee.learner.critic() if trainee.learner else None, np.random.default_rng(0)
        given = (
            np.float32(trainee.plant.region.sample(1, rng)[0]),
            shipped.actions.read(shipped.actions.sample(1, rng))[0],
        )
        guards = {
            mode: Shield(shield_file(critic, trainee.barrier, shipped.model_copy(update=changes)))
            for mode, changes in MODES.items()
            if critic is not None or mode != "smooth"
        }
        times = {mode: [] for mode in guards}
        for mode, guard in [*guards.items()] * TURNS:
            arguments = *given, guard.initial_memory()
            times[mode].append(microseconds(lambda g=guard, a=arguments: g.filter(*a), CALLS)["median_us"])
        print(json.dumps({"shield": config.stem} | {mode: np.median(each) for mode, each in times.items()}))
