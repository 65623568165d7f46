"""A sweep on disk: sweep.json, the table, and for each run a run folder that also holds its shield and its result."""

from contextlib import suppress
from pathlib import Path

from shield.errors import ShieldError
from shield.files import write_atomically
from shield.trainers.run_folder import RunFolder, is_unused, read_record
from shield.trainers.sweep.plan import FORMAT_VERSION, Entry, Plan
from shield.trainers.sweep.work import Result, State

TABLE = "results.csv"
_PLAN, _RESULT, _SHIELD = "sweep.json", "result.json", "shield.onnx"
# A plan holds the config of every variant.
_MOST_PLAN_BYTES = 2**26


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def earlier_plan(self, may_exist: bool) -> Plan | None:
        if not (self.path / _PLAN).exists():
            if not is_unused(self.path):
                raise ShieldError(f"{self.path} already exists and is not a sweep. Choose a new or empty folder.")
            return None
        if not may_exist:
            raise ShieldError(
                f"{self.path} already holds a sweep. Continue it with --resume, replace it with --overwrite, "
                "or choose another --out."
            )
        return read_record(self.path / _PLAN, Plan, FORMAT_VERSION, _MOST_PLAN_BYTES)

    def check_own(self, entries: list[Entry], earlier: Plan | None) -> None:
        """What someone else has put under a run's name is neither counted as that run nor replaced."""
        known = {entry.name: entry for entry in earlier.entries()} if earlier else {}
        for name in {entry.name for entry in entries} | set(known):
            runs = RunFolder(self.path / name)
            if name not in known:
                own = is_unused(runs.path)
            else:
                run, entry = runs.read() if runs.exists() else None, known[name]
                own = run is None or (run.seed, run.config) == (entry.seed, entry.variant.config)
            if not own:
                raise ShieldError(f"{runs.path} holds something that this sweep did not make. Move it away.")

    def write_plan(self, plan: Plan) -> None:
        write_atomically(self.path / _PLAN, plan.model_dump_json(indent=1).encode())

    def clear(self, plan: Plan) -> None:
        """Remove what that plan wrote, and nothing that has been put beside it."""
        (self.path / TABLE).unlink(missing_ok=True)
        for entry in plan.entries():
            folder = self.path / entry.name
            for name in (_RESULT, _SHIELD):
                (folder / name).unlink(missing_ok=True)
            RunFolder(folder).remove()
            with suppress(OSError):
                folder.rmdir()

    def result(self, entry: Entry) -> Result | None:
        path = self.path / entry.name / _RESULT
        return read_record(path, Result) if path.exists() else None

    def load(self, entry: Entry) -> State:
        runs = RunFolder(self.path / entry.name)
        return State(runs.read(), runs.read_checkpoints()) if runs.exists() else State()

    def save(self, entry: Entry, state: State, code: Path) -> None:
        """The result comes last, and marks the run as done. A failure is not kept, so that a resume tries again."""
        runs = RunFolder(self.path / entry.name)
        if state.run is not None:
            if not runs.exists():
                runs.path.mkdir(exist_ok=True)
                runs.write_record(state.run, code)
            runs.write_checkpoints(state.checkpoints or {})
        if state.shield is not None:
            write_atomically(runs.path / _SHIELD, state.shield)
        if state.result is not None and state.result.error is None:
            write_atomically(runs.path / _RESULT, state.result.model_dump_json(indent=1).encode())
