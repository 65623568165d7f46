"""A supervisory loop and a replay, in plain words."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from shield.cli.text import printable, rows
from shield.decision import Reason
from shield.loop.replay import Replay
from shield.loop.supervisor import Supervisor
from shield.manifest import Manifest

_SECONDS_ON_A_TERMINAL, _SECONDS_IN_A_LOG, _VALUES_SHOWN = 0.2, 5.0, 2


@contextmanager
def status_line(supervisor: Supervisor) -> Iterator[None]:
    """On a thread of its own, so that a slow terminal delays no tick."""
    live, done = sys.stderr.isatty(), threading.Event()

    def show() -> None:
        while not done.wait(_SECONDS_ON_A_TERMINAL if live else _SECONDS_IN_A_LOG):
            if (tick := supervisor.last_tick) is not None:
                counters, names = supervisor.counters, supervisor.guard.manifest.observations.names
                seen = " ".join(
                    f"{n[:9]}={x:<+8.3g}" for n, x in zip(names[:_VALUES_SHOWN], tick.observation, strict=False)
                )
                line = f"{tick.time:6.1f} s  {seen} {counters.overrides / max(counters.ticks, 1):4.0%} overridden  "
                line = printable(line + Reason(tick.reason).name)[:79]
                print(f"\r{line:<79}" if live else line, end="" if live else "\n", file=sys.stderr, flush=True)
        if live:
            print(file=sys.stderr)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(1)


def describe_run(supervisor: Supervisor, ending: str) -> str:
    counters, ticks = supervisor.counters, supervisor.recording().ticks

    def spread(seconds: np.typing.NDArray[np.float32]) -> str:
        return "median {:.3f} ms, 99th percentile {:.3f} ms, worst {:.3f} ms".format(
            *1000 * np.quantile(seconds, [0.5, 0.99, 1])
        )

    return rows(
        ("Ticks", f"{counters.ticks:,} at {1 / supervisor.period:g} Hz; {counters.skipped_ticks:,} skipped"),
        ("Overridden", f"{counters.overrides / max(counters.ticks, 1):.1%}"),
        ("Reasons", ", ".join(f"{reason.name} {count:,}" for reason, count in counters.reasons.items() if count)),
        ("Faults", ", ".join(f"{fault.name} {count:,}" for fault, count in counters.faults.items() if fault and count)),
        ("Began late by", spread(ticks["lateness"])),
        ("Action out after", spread(ticks["response_time"])),
        ("Plant", ending),
    )


def describe_replay(result: Replay, manifest: Manifest) -> str:
    source = "the file that made the recording" if result.same_file else "another file than made the recording"
    label = manifest.actions.label
    lines = [
        f"Tick {each.tick:,} ({each.time:.6g} s): was {each.recorded_reason}, {label(each.recorded_action)}; "
        f"now {each.reason}, {label(each.action)}"
        for each in result.first_differences
    ]
    unlisted = result.differences - len(lines)
    summary = rows(
        ("Ticks", f"{result.ticks:,}, through {source}"),
        ("Differences", f"{result.differences:,}"),
        ("Newly passed", f"{result.newly_passed:,}"),
        ("Newly overridden", f"{result.newly_overridden:,}"),
    )
    return "\n".join([summary, *[""] * bool(lines), *lines, *[f"... and {unlisted:,} more"] * bool(unlisted)])
