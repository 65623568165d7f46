"""A loop at a fixed rate: read the sensor, ask the controller, filter, and write to the actuator."""

import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from shield.arrays import Array
from shield.damage import spend
from shield.decision import Reason
from shield.errors import ShieldError
from shield.loop.clock import Clock
from shield.loop.process import ControllerProcess
from shield.loop.recorder import Recorder
from shield.loop.recording import Fault, Header, Recording, Tick
from shield.loop.signals import deferred_signals
from shield.loop.worker import Worker
from shield.runtime import Shield

# As shares of the period.
_DEADLINE, _SENSOR_DEADLINE, _MAX_AGE, _GIL_TURN = 0.5, 0.9, 2.0, 0.02
_MOST_CALLBACKS_WAITING = 1000


class Reading(NamedTuple):
    """What a sensor may return in place of a bare observation."""

    observation: Any
    time: float
    """When it was taken, by the loop's clock, which is `time.monotonic()`."""


class Counters(NamedTuple):
    ticks: int
    overrides: int
    skipped_ticks: int
    """Those whose whole period went by while the process was held up."""
    reasons: dict[Reason, int]
    faults: dict[Fault, int]
    callback_errors: int
    callbacks_dropped: int
    recorder_errors: int
    worst_lateness: float


class ActuatorError(RuntimeError):
    """The actuator raised, so the loop has stopped."""


class Supervisor:
    def __init__(
        self,
        guard: Shield,
        sensor: Callable[[], Any],
        controller: Callable[[Any], Any],
        actuator: Callable[[Any], object],
        rate: float | None = None,
        *,
        deadline: float | None = None,
        max_age: float | None = None,
        own_process: bool = False,
        damaged: Callable[[], bool] | None = None,
        on_override: Callable[[Tick], object] | None = None,
        record: str | os.PathLike[str] | None = None,
        history: int = 100_000,
        clock: Clock | None = None,
    ) -> None:
        """`rate` is in Hz, and `deadline` and `max_age` are in seconds. docs/loop.md describes each."""
        manifest = guard.manifest
        for name, given in {"sensor": sensor, "controller": controller, "actuator": actuator}.items():
            if not callable(given):
                raise ShieldError(f"The {name} must be callable, and {given!r} is not.")
        self.guard, self.period = guard, _period(rate, manifest.dt)
        self.deadline = _DEADLINE * self.period if deadline is None else deadline
        self.max_age = _MAX_AGE * self.period if max_age is None else max_age
        if not 0 < self.deadline < self.period:
            raise ShieldError(f"The deadline must lie within the period of {self.period:g} s, not at {deadline}.")
        if not 0 < self.max_age < math.inf:
            raise ShieldError(f"max_age must be a positive number of seconds, not {max_age}.")
        self._sensor, self._controller, self._actuator, self._damaged = sensor, controller, actuator, damaged
        self._own_process, self._on_override, self._record = own_process, on_override, record
        self._clock = clock or Clock()
        header = Header(
            checksum=manifest.checksum,
            period=self.period,
            observations=manifest.observations.names,
            actions=manifest.actions,
            memory=[column.name for column in manifest.memory],
        )
        self._recorder = Recorder(header, history)
        # The graph answers these with the emergency action and the fallback, and keeps its memory true meanwhile.
        self._no_reading = np.full(len(manifest.observations.names), np.nan, np.float32)
        self._no_action = guard.action_row(np.full(manifest.actions.row, manifest.actions.invalid))
        self._memory = guard.initial_memory(budget=damaged is not None)
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._reasons, self._faults = Counter(dict.fromkeys(Reason, 0)), Counter(dict.fromkeys(Fault, 0))
        self._ticks = self._skipped = self._dropped = 0
        self._worst_lateness = 0.0
        self._callbacks: Worker | None = None
        self._has_run = self.stopping = False
        self.last_tick: Tick | None = None

    def run(self, seconds: float | None = None, *, ticks: int | None = None) -> Counters:
        """Run on this thread, for so long or until `stop`. However it ends, the emergency action goes out last."""
        if self._has_run:
            raise ShieldError("A Supervisor runs once. Make a new one.")
        if seconds is not None and not seconds > 0:
            raise ShieldError(f"Run for a positive number of seconds, not {seconds}.")
        self._has_run = True
        with deferred_signals(self.stop), ExitStack() as cleanup:
            self._begun = self._clock.now()
            try:
                self._start_helpers(cleanup)
                self._begun = self._clock.now()
                self._loop(math.inf if seconds is None else seconds, math.inf if ticks is None else ticks)
            except BaseException:
                # The first error is the one to report.
                with suppress(ActuatorError):
                    self._shut_down()
                raise
            self._shut_down()
        return self.counters

    def stop(self) -> None:
        """Any thread, callback or signal handler may call this."""
        self.stopping = True
        self._wake_ups.put(None)

    @property
    def counters(self) -> Counters:
        return Counters(
            ticks=self._ticks,
            overrides=self._reasons.total() - self._reasons[Reason.PASSED],
            skipped_ticks=self._skipped,
            reasons=dict(self._reasons),
            faults=dict(self._faults),
            callback_errors=self._callbacks.errors if self._callbacks else 0,
            callbacks_dropped=self._dropped,
            recorder_errors=self._recorder.errors,
            worst_lateness=self._worst_lateness,
        )

    def recording(self) -> Recording:
        """The latest `history` ticks."""
        return self._recorder.recording()

    def _start_helpers(self, cleanup: ExitStack) -> None:
        controller, wake_up = self._controller, partial(self._wake_ups.put, None)
        if self._own_process:
            controller = process = ControllerProcess(controller)
            cleanup.callback(process.close)
        if self._record is not None:
            self._recorder.open(Path(self._record))
            cleanup.callback(self._recorder.close)
        self._reading = Worker("sensor", self._read, wake_up)
        self._asking = Worker("controller", lambda seen: self.guard.action_row(controller(seen)).copy(), wake_up)
        cleanup.callback(self._reading.close)
        cleanup.callback(self._asking.close)
        if self._on_override is not None:
            self._callbacks = Worker("override callback", self._on_override)
            cleanup.callback(self._callbacks.close, 1.0)
        # A controller that spins in Python keeps the GIL this long each time that the loop asks for it.
        cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(min(sys.getswitchinterval(), _GIL_TURN * self.period))
        self.guard.warm_up()

    def _loop(self, seconds: float, ticks: float) -> None:
        slot, slots = 0, seconds / self.period - 1e-9
        while True:
            self._wait(self._begun + slot * self.period)
            # After a long hold-up, a burst of old ticks would do the plant no good.
            behind = max(int((self._clock.now() - self._begun) / self.period) - slot, 0)
            self._skipped += behind if slot + behind < slots else max(math.ceil(slots - slot), 0)
            slot += behind
            if self.stopping or slot >= slots or self._ticks >= ticks:
                return
            self._tick(self._begun + slot * self.period)
            slot += 1

    def _tick(self, due: float) -> None:
        start = self._clock.now()
        fault, observation, seen, taken = self._sense(start)
        proposed, asked = self._no_action, self._clock.now()
        if not fault and np.isfinite(observation).all():
            if not self._call(self._asking, seen, start + self.deadline):
                fault = Fault.CONTROLLER_LATE
            elif self._asking.failed:
                fault = Fault.CONTROLLER_ERROR
            else:
                proposed = self._asking.answer
        if self.stopping:
            return
        # Asked again, since the process may have been held up.
        if fault == Fault.SENSOR_STALE or (taken is not None and self._is_stale(taken)):
            fault, observation = Fault.SENSOR_STALE, self._no_reading
        tick = self._act(due, start, self._clock.now() - asked, observation, proposed, fault)
        self._ticks += 1
        self._reasons[Reason(tick.reason)] += 1
        self._faults[fault] += 1
        self._worst_lateness = max(self._worst_lateness, tick.lateness)
        if tick.reason and self._callbacks is not None:
            if self._callbacks.backlog < _MOST_CALLBACKS_WAITING:
                self._callbacks.ask(tick)
            else:
                self._dropped += 1

    def _sense(self, start: float) -> tuple[Fault, Array, Any, float | None]:
        """Any fault, the observation for the shield, the sensor's own for the controller, and when it was taken."""
        answered = self._call(self._reading, None, start + _SENSOR_DEADLINE * self.period)
        failed = answered and self._reading.failed
        row, seen, taken, damaged = self._reading.answer if answered and not failed else (None, None, None, True)
        if self._damaged is not None and self.guard.has_budget and self._ticks:
            self._memory = spend(self._memory, damaged)
        if row is None:
            return Fault.SENSOR_ERROR if failed else Fault.SENSOR_MISSING, self._no_reading, None, None
        return Fault.SENSOR_STALE if self._is_stale(taken) else Fault.NONE, row, seen, taken

    def _is_stale(self, taken: Any) -> bool:
        # A time from the future is by some other clock, and says nothing of the age.
        return not abs(self._clock.now() - taken) <= self.max_age

    def _read(self, _: None) -> tuple[Array | None, Any, float | None, bool]:
        damaged, seen, taken = bool(self._damaged and self._damaged()), self._sensor(), self._clock.now()
        if isinstance(seen, Reading):
            seen, taken = seen.observation, float(seen.time)
        if seen is None:
            return None, None, None, damaged
        # Copies, as the controller is not trusted, and may still be at work when the sensor reuses its buffer.
        row = self.guard.row(seen)[0].copy()
        return row, _copied(seen), taken, damaged

    def _call(self, worker: Worker, argument: Any, until: float) -> bool:
        """Whether this call ended in time. One that began in an earlier tick is never used."""
        if worker.backlog:
            return False
        worker.ask(argument)
        self._wait(until, worker)
        return not worker.backlog and (worker is self._reading or self._clock.now() <= until)

    def _wait(self, until: float, worker: Worker | None = None) -> None:
        while not self.stopping and (worker is None or worker.backlog) and self._clock.now() < until:
            self._clock.wait(until, self._wake_ups, worker is not None)

    def _shut_down(self) -> None:
        self.stopping, now = True, self._clock.now()
        self._act(now, now, 0.0, self._no_reading, self._no_action, Fault.SHUTDOWN)

    def _act(
        self, due: float, start: float, thinking: float, observation: Array, proposed: Array, fault: Fault
    ) -> Tick:
        before = np.empty(0) if self._memory is None else self._memory
        action, _, value, reason, self._memory = self.guard.filter(observation, proposed, self._memory)
        applied = self.guard.action_row(action).copy()
        try:
            self._actuator(action)
        except Exception as error:
            raise ActuatorError(f"The actuator raised {error!r}, so the loop has stopped.") from error
        finally:
            number = self.last_tick.number + 1 if self.last_tick else 1
            # The user's callback gets these.
            copies = observation.copy(), proposed.copy()
            times = due - self._begun, start - due, thinking, self._clock.now() - due
            self.last_tick = tick = Tick(number, *times, *copies, applied, value, reason, fault, before)
            self._recorder.add(tick)
        return tick


def _period(rate: float | None, dt: float | None) -> float:
    if rate is None:
        if dt is None:
            raise ShieldError("This shield states no time step, so give the rate, in Hz.")
        return dt
    if not 0 < rate < math.inf:
        raise ShieldError(f"The rate must be a positive number of Hz, not {rate}.")
    if dt is not None and not math.isclose(rate * dt, 1, rel_tol=1e-3):
        raise ShieldError(
            f"This shield was made for steps of {dt:g} s, which is {1 / dt:g} Hz, and not {rate:g} Hz. "
            "Its claim does not hold at another rate; train one with that system.dt."
        )
    return 1 / rate


def _copied(observation: Any) -> Any:
    if isinstance(observation, Mapping):
        return {key: _copied(part) for key, part in observation.items()}
    return observation.copy() if isinstance(observation, np.ndarray | list) else observation
