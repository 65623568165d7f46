"""Decisions from a value's file against those of the trainer that it was exported from.

make shields
python benchmarks/agreement.py runs/cartpole cartpole
"""

import json
import sys
from pathlib import Path

import numpy as np

from shield import Shield
from shield.trainers.critic import CriticGuard, scores
from shield.trainers.export import open_run

STATES = 100_000

if __name__ == "__main__":
    trainee, guard, rng = open_run(Path(sys.argv[1])), Shield.load(sys.argv[2]), np.random.default_rng(9000)
    states = trainee.plant.region.sample(STATES, rng).astype(np.float32).astype(float)
    actions = rng.choice(trainee.plant.actions.numbers(), STATES)
    file = guard.filter_batch(states, actions)
    trainer = CriticGuard(trainee.learner.critic(), trainee.plant, guard.threshold).filter_batch(states, actions)
    row = {f"other_{key}": int((getattr(file, key) != getattr(trainer, key)).sum()) for key in ("action", "reason")}
    gap = float(np.abs(file.value - trainer.value).max())
    ranked = np.sort(scores(trainee.learner.critic().estimate(states[file.action != trainer.action])))
    row["widest_tie"] = float((ranked[:, -1] - ranked[:, -2]).max(initial=0))
    print(json.dumps({"shield": sys.argv[2], "states": STATES, **row, "largest_value_gap": gap}))
