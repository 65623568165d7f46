"""Running a sweep: handing out pieces of work, and keeping what comes back."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from shield.errors import ShieldError
from shield.files import write_atomically
from shield.trainers.run_folder import locked
from shield.trainers.sweep import work
from shield.trainers.sweep.cluster import joined_ray, private_ray
from shield.trainers.sweep.folder import TABLE, SweepFolder
from shield.trainers.sweep.plan import Entry, Plan, Request, make_plan, read_seeds
from shield.trainers.sweep.shipping import Parcel, pack
from shield.trainers.sweep.table import Row, as_csv, table_row
from shield.trainers.sweep.work import Result, State

_RETRIES = 3
_TRAINING_SHARE = 0.7


def sweep(
    config_name: str | Path,
    out: Path,
    options: dict[str, Any],
    address: str | None = None,
    workers: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[float], None] = lambda done: None,
) -> list[Row]:
    """The table, which is also written. `options` are the fields of a `Request` that were given."""
    if resume and overwrite:
        raise ShieldError("Give --resume or --overwrite, not both.")
    folder = SweepFolder(out)
    earlier = folder.earlier_plan(may_exist=resume or overwrite)
    plan, code = (
        _continued(earlier, config_name, options) if earlier and resume else make_plan(config_name, Request(**options))
    )
    source = code if address is None else pack((variant.config for variant in plan.variants), code)
    entries = plan.entries()
    folder.check_own(entries, earlier)
    with ExitStack() as held:
        ray = held.enter_context(private_ray() if address is None else joined_ray(address))
        if address is None and any(map(_needs_gpu, entries)) and not ray.cluster_resources().get("GPU"):
            raise ShieldError("learner.device: Ray finds no GPU on this machine. Use cpu, or give --address.")
        if not (earlier and resume):
            _rehearse(ray, entries[:: len(entries) // len(plan.variants)], source)
        held.enter_context(locked(out))
        if folder.earlier_plan(may_exist=resume or overwrite) != earlier:
            raise ShieldError(f"Another process has just changed {out}. Try again.")
        if earlier and overwrite:
            folder.clear(earlier)
        folder.write_plan(plan)
        results = {entry.name: result for entry in entries if (result := folder.result(entry))}
        shares = dict.fromkeys(results, 1.0)
        progress(len(results) / len(entries))
        waiting = [entry for entry in entries if entry.name not in results]
        for entry, state in _work_through(ray, waiting, folder, plan.request, source, workers):
            folder.save(entry, state, code)
            if state.result is not None:
                results[entry.name] = state.result
            shares[entry.name] = 1.0 if state.result else _TRAINING_SHARE * state.trained
            progress(sum(shares.values()) / len(entries))
        rows = [table_row(entry, results[entry.name]) for entry in entries]
        write_atomically(out / TABLE, as_csv(rows))
    return rows


def _continued(earlier: Plan, config_name: str | Path, options: dict[str, Any]) -> tuple[Plan, Path]:
    """Options that are left out stay as they were, and seeds are added to those that it had."""
    given = earlier.request.model_dump() | options
    if not set(read_seeds(given["seeds"])) >= set(read_seeds(earlier.request.seeds)):
        given["seeds"] += f",{earlier.request.seeds}"
    plan, code = make_plan(config_name, Request(**given))
    changed = [f"--{key}" for key in ("episodes", "export") if given[key] != getattr(earlier.request, key)]
    now, then = ([variant.model_dump(exclude={"settings"}) for variant in each.variants] for each in (plan, earlier))
    if now != then:
        changed.append("the config, its code, --set or --vary")
    if changed:
        raise ShieldError(
            f"Cannot resume: {' and '.join(changed)} changed since this sweep began. "
            "Undo that, or start again with --overwrite or another --out."
        )
    return plan, code


def _rehearse(ray: Any, entries: list[Entry], code: Path | Parcel) -> None:
    """A mistake that no variant survives is refused before anything is written or replaced."""
    problems = []
    for entry in entries:
        result = _collect(ray, _task(ray, work.rehearse, entry, gpu=False).remote(entry, code, work.VERSION)).result
        if result is None:
            return
        problems.append(result.error)
    raise ShieldError(problems[0])


def _task(ray: Any, function: Callable[..., State], entry: Entry, gpu: bool) -> Any:
    """A process keeps the modules that a plant imported, so plants from other files get other processes."""
    plant = {"env_vars": {"SHIELD_PLANT": "|".join(entry.variant.config.code())}}
    # Only its end makes a process give a GPU back.
    return ray.remote(num_cpus=1, num_gpus=int(gpu), max_calls=int(gpu), max_retries=_RETRIES, runtime_env=plant)(
        function
    )


def _work_through(
    ray: Any, entries: list[Entry], folder: SweepFolder, request: Request, code: Path | Parcel, workers: int | None
) -> Iterator[tuple[Entry, State]]:
    """Each run's state after each piece of work. Ray repeats a piece whose worker is lost."""
    waiting, running, sent_code = deque(entries), dict[Any, Entry](), ray.put(code)

    def submit(entry: Entry, state: State) -> None:
        task = _task(ray, work.advance, entry, gpu=_needs_gpu(entry) and state.trained < 1)
        running[task.remote(entry, state, request, sent_code, work.SECONDS_A_PIECE, work.VERSION)] = entry

    while waiting or running:
        # One more than there are cores, so that a cluster which can grow sees a reason to.
        while waiting and len(running) < (workers or ray.cluster_resources().get("CPU", 0) + 1):
            submit(waiting[0], folder.load(waiting.popleft()))
        for piece in ray.wait(list(running), timeout=1)[0]:
            entry, state = running.pop(piece), _collect(ray, piece)
            if state.result is None:
                submit(entry, state)
            yield entry, state


def _collect(ray: Any, piece: Any) -> State:
    try:
        return ray.get(piece)
    except ray.exceptions.RayTaskError as error:
        problem = f"{type(error.cause).__name__}: {error.cause}"
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
        problem = f"Its worker was lost {_RETRIES + 1} times in a row. The plant's code may crash its process."
    except ray.exceptions.RayError as error:
        problem = f"{type(error).__name__}: {error}"
    return State(result=Result(error=problem))


def _needs_gpu(entry: Entry) -> bool:
    return entry.variant.config.learner.device == "cuda"
