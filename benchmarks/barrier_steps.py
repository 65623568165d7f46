"""A million shielded steps in each real environment, under the hostile suite, for several budgets.

python benchmarks/barrier_steps.py
"""

import json
import tempfile
from pathlib import Path

from shields import EVALUATION_SEED, shield

CASES = [("frozen-lake", 0), ("cliff-walking", 0), ("corridor", 0), ("cliff-walking", 1), ("cliff-walking", 3)]

if __name__ == "__main__":
    for name, budget in CASES:
        with tempfile.TemporaryDirectory() as folder:
            run, file = Path(folder, "run"), Path(folder, "shield.onnx")
            seconds = shield("train", name, "--out", run, "--set", f"barrier.budget={budget}")[0]
            seconds += shield("export", run, "--out", file)[0]
            result = json.loads(shield("eval", file, "--episodes", 2500, "--seed", EVALUATION_SEED, "--json")[1].stdout)
            barrier = json.loads(shield("inspect", file, "--json")[1].stdout)["barrier"]
        row = {"config": name, "budget": budget, "seconds": seconds, "pairs_allowed": barrier["pairs_allowed"]}
        row |= {key: result["shielded"][key] for key in ("steps", "damages", "failures", "overridden_share")}
        print(json.dumps(row | {"unshielded_failures": result["unshielded"]["failures"]}), flush=True)
