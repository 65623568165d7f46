"""The supervisory loop, in simulated time. Only what needs real processes or signals runs in real time."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import count
from queue import Empty

import numpy as np
import pytest
from conftest import ROOT, refusal, shield

from shield import Reading, Reason, Shield, ShieldError, Supervisor
from shield.loop import ActuatorError, Clock, Fault, Recording
from shield.sim.builtin import double_integrator

DT = 0.01


class FakeClock(Clock):
    """Time passes only while the loop waits for nothing, or for a callable that has called `sleep`."""

    def __init__(self):
        self.time, self._sleepers, self._fell_asleep = 100.0, {}, False

    def now(self):
        return self.time

    def sleep(self, seconds):
        self._sleepers[(woken := threading.Event())] = self.time + seconds
        self._fell_asleep = True
        woken.wait()

    def wait(self, until, wake_ups, answer_due):
        while answer_due and not self._fell_asleep:
            with suppress(Empty):
                return wake_ups.get(timeout=0.001)
        self.time, self._fell_asleep = until, False
        for woken in [each for each, end in self._sleepers.items() if end <= until and not answer_due]:
            del self._sleepers[woken]
            while not wake_ups.empty():
                wake_ups.get()
            woken.set()
            wake_ups.get()


class Rig:
    """A double integrator that takes a step for each action."""

    def __init__(self, controller=lambda observation: 1, sensor=None, guard=None, **options):
        self.guard, self.clock = guard or Shield.load("double-integrator"), FakeClock()
        self.state, self.states, self.actions, self.times = np.zeros(2), [], [], []
        sense = (lambda: sensor(self)) if sensor else lambda: self.state
        self.loop = Supervisor(self.guard, sense, controller, self.act, clock=self.clock, **options)

    def act(self, action):
        self.actions.append(action)
        self.times.append(self.clock.now() - 100)
        self.state = double_integrator(self.state[None], np.array([action]))[0]
        self.states.append(self.state)

    @property
    def ticks(self):
        return self.loop.recording().ticks


def test_each_tick_gets_the_shields_action_on_time_and_the_last_is_the_emergency_action():
    overrides = []
    rig = Rig(on_override=overrides.append)
    counters = rig.loop.run(seconds=3)
    ticks = rig.ticks
    expected = rig.guard.filter_batch(ticks["observation"][:-1], np.ones(300, int))
    assert rig.actions == [*expected.action, rig.guard.manifest.emergency_action] == ticks["applied"].tolist()
    np.testing.assert_allclose(rig.times, DT * np.arange(301), atol=1e-9)
    assert (counters.ticks, counters.skipped_ticks, ticks["fault"][-1]) == (300, 0, Fault.SHUTDOWN)
    assert counters.overrides == expected.overridden.sum() > 50
    assert [tick.number for tick in overrides] == (np.flatnonzero(expected.overridden) + 1).tolist()


def test_the_plant_stays_safe_while_the_controller_fails_in_every_way_and_then_hangs():
    calls, ways = count(), [lambda: 1 / 0, sys.exit, lambda: np.nan, lambda: "left", lambda: [1, 1], lambda: None]

    def controller(observation):
        observation[:] = 0
        call = next(calls)
        if call == 400:
            rig.clock.sleep(np.inf)
        if call % 50 == 49:
            rig.clock.sleep(2.2 * DT)
        return ways[call // 10 % 6]() if call % 10 == 5 else 1

    rig = Rig(controller)
    counters = rig.loop.run(ticks=1000)
    ticks = rig.ticks[:-1]
    assert len(rig.actions) == 1001 and 0.9 < np.abs(np.array(rig.states)[:, 0]).max() < 1
    assert (np.array(rig.times[:-1]) - DT * np.arange(1000)).max() == pytest.approx(DT / 2)
    faulty = ticks[ticks["fault"] > 0]
    assert (faulty["applied"] == rig.guard.fallback(faulty["observation"])).all()
    assert counters.faults[Fault.CONTROLLER_ERROR] == 27 and counters.faults[Fault.CONTROLLER_LATE] > 500
    assert counters.reasons[Reason.INVALID_ACTION] == len(faulty) + 13


def test_a_late_answer_is_dropped_and_not_used_in_the_next_tick():
    def controller(observation):
        if len(rig.actions) == 2:
            rig.clock.sleep(0.7 * DT)
            return 0
        return 1

    rig = Rig(controller)
    rig.loop.run(ticks=5)
    assert rig.ticks["fault"][:5].tolist() == [0, 0, Fault.CONTROLLER_LATE, 0, 0]
    assert 0 not in rig.ticks["proposed"]


@pytest.mark.parametrize(
    ("sensor", "fault"),
    [
        (lambda rig: None, Fault.SENSOR_MISSING),
        (lambda rig: rig.clock.sleep(np.inf), Fault.SENSOR_MISSING),
        (lambda rig: 1 / 0, Fault.SENSOR_ERROR),
        (lambda rig: [0, 0, 0], Fault.SENSOR_ERROR),
        (lambda rig: [0, np.nan], Fault.NONE),
        (lambda rig: Reading(rig.state, rig.clock.now() - 3 * DT), Fault.SENSOR_STALE),
        (lambda rig: Reading(rig.state, 1.7e9), Fault.SENSOR_STALE),
        (lambda rig: Reading(rig.state, np.nan), Fault.SENSOR_STALE),
    ],
)
def test_a_bad_reading_gets_the_emergency_action_within_its_tick(sensor, fault):
    asked = []
    rig = Rig(asked.append, lambda rig: sensor(rig) if rig.actions else Reading(rig.state, rig.clock.now() - DT))
    rig.loop.run(ticks=4)
    assert len(asked) == 1 and rig.actions[1:] == [rig.guard.manifest.emergency_action] * 4
    assert set(rig.ticks["fault"][1:4]) == {fault} and set(rig.ticks["reason"][1:]) == {Reason.INVALID_OBSERVATION}
    assert (rig.ticks["response_time"] < DT).all()


def test_an_actuator_error_stops_the_loop_after_one_try_at_the_emergency_action(cartpole):
    sent = []

    def actuator(action):
        sent.append(action)
        if len(sent) >= 3:
            raise OSError("bus off")

    loop = Supervisor(cartpole, lambda: np.zeros(4), lambda observation: 1, actuator, clock=FakeClock())
    with pytest.raises(ActuatorError, match="bus off"):
        loop.run()
    assert sent == [1, 1, 1, cartpole.manifest.emergency_action] and len(loop.recording().ticks) == 4


def test_ticks_lost_to_a_hold_up_are_counted_and_not_made_up_for():
    def sensor(rig):
        rig.clock.time += 0.105 * (len(rig.actions) == 5)
        return rig.state

    counters = Rig(sensor=sensor).loop.run(seconds=0.5)
    assert (counters.ticks, counters.skipped_ticks) == (41, 9)


def test_a_reading_that_goes_stale_within_its_tick_is_not_acted_on():
    def controller(observation):
        rig.clock.time += 0.5
        return 1

    rig = Rig(controller)
    rig.loop.run(ticks=1)
    assert (rig.ticks["fault"][0], rig.ticks["reason"][0]) == (Fault.SENSOR_STALE, Reason.INVALID_OBSERVATION)


def test_changing_a_tick_changes_no_later_action():
    def sensor(rig):
        if rig.loop.last_tick:
            rig.loop.last_tick.observation[:] = 0

    rig = Rig(sensor=sensor)
    rig.loop.run(ticks=3)
    assert set(rig.ticks["reason"]) == {Reason.INVALID_OBSERVATION}


def test_a_wrong_rate_or_deadline_is_refused():
    with pytest.raises(ShieldError, match="100 Hz, and not 1000 Hz"):
        Rig(rate=1000)
    with pytest.raises(ShieldError, match="states no time step"):
        Rig(guard=Shield.load("corridor"))
    for options in ({"rate": np.nan}, {"deadline": DT}, {"max_age": 0}, {"history": 0}, {"history": 10**12}):
        with pytest.raises(ShieldError):
            Rig(**options)


def test_a_callback_that_raises_or_hangs_costs_no_tick():
    release = threading.Event()
    rig = Rig(lambda observation: 7, on_override=lambda tick: 1 / 0 if tick.number == 1 else release.wait())
    counters = rig.loop.run(ticks=1200)
    release.set()
    assert (counters.ticks, counters.callback_errors) == (1200, 1) and counters.callbacks_dropped >= 199


def test_the_recording_is_bounded_and_replays_without_a_difference(tmp_path):
    rig = Rig(record=tmp_path / "flight", history=128)
    rig.loop.run(ticks=300)
    stored = Recording.load(tmp_path / "flight")
    assert stored.ticks["number"].tolist() == list(range(174, 302)) and stored.ticks.tobytes() == rig.ticks.tobytes()
    assert (tmp_path / "flight").stat().st_size < 128 * stored.ticks.itemsize + 1000
    assert json.loads(shield("replay", tmp_path / "flight", "double-integrator", "--json").stdout)["differences"] == 0
    assert "has the observations x, v" in refusal("replay", tmp_path / "flight", "cartpole")
    assert "not a flight recording" in refusal("replay", ROOT / "README.md", "cartpole")
    with pytest.raises(ShieldError, match="File exists"):
        Rig(record=tmp_path / "flight").loop.run(ticks=1)


def test_replay_shows_where_another_shield_decides_otherwise_even_after_a_crash(trained_tank, tmp_path):
    strict = "--set", "claim.failure_rate=0.1", "--set", "claim.horizon=50", "--set", "override.hold_steps=9"
    shield("export", trained_tank / "run", "--out", tmp_path / "held.onnx", *strict)
    levels = iter([1.0, 2.1, 1.0, 1.0])
    first = Shield.load(trained_tank / "shield.onnx")
    options = {"clock": FakeClock(), "record": tmp_path / "flight"}
    Supervisor(first, lambda: [next(levels), 0], lambda observation: 1, lambda action: None, **options).run(ticks=4)
    os.truncate(tmp_path / "flight", (tmp_path / "flight").stat().st_size - 5)
    text = shield("replay", tmp_path / "flight", tmp_path / "held.onnx", status=1).stdout
    assert "Newly overridden  2" in text and "Tick 3 (0.2 s): was PASSED, hold; now LOW_VALUE" in text


@pytest.mark.parametrize("full", [True, False], ids=["full", "slow"])
def test_a_bad_disk_delays_no_tick(full, tmp_path, monkeypatch):
    stuck, release = threading.Event(), threading.Event()

    def fsync(descriptor):
        stuck.set()
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")
        release.wait()

    def sensor(rig):
        stuck.wait()
        if len(rig.actions) == 99:
            release.set()
        return rig.state

    monkeypatch.setattr(os, "fsync", fsync)
    counters = Rig(sensor=sensor, record=tmp_path / "flight").loop.run(ticks=100)
    assert (counters.ticks, counters.skipped_ticks, counters.recorder_errors > 0) == (100, 0, full)


PROGRAM = """
import os, re, sys
from shield import Shield, Supervisor

def controller(observation):
    if sys.argv[1] == "crash":
        os._exit(3)
    re.match("(a+)+b", "a" * 80)  # holds the GIL for good

if __name__ == "__main__":
    guard = Shield.load("pendulum")
    say = lambda action: print(action[0], flush=True)
    Supervisor(guard, lambda: [0.98, 0.2, 0.5], controller, say, own_process=True).run()
"""


@pytest.mark.parametrize(("failure", "number"), [("crash", signal.SIGINT), ("hog", signal.SIGTERM)])
def test_the_loop_outlives_a_controllers_process_and_answers_a_signal_with_the_emergency_action(
    failure, number, tmp_path
):
    (tmp_path / "program.py").write_text(PROGRAM)
    guard, pipes = Shield.load("pendulum"), {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    # A test run in the background inherits SIGINT as ignored.
    heed = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([sys.executable, tmp_path / "program.py", failure], **pipes, **heed) as process:
        first = [float(process.stdout.readline()) for _ in range(5)]
        process.send_signal(number)
        process.send_signal(number)
        # The pipe closes only when the controller's process has gone too.
        last = float(process.stdout.read().split()[-1])
    assert first == pytest.approx([guard.fallback([[0.98, 0.2, 0.5]]).item()] * 5, abs=1e-4)
    assert [last] == guard.manifest.emergency_action != first[:1] and process.returncode == -number


def test_a_controller_that_cannot_be_sent_to_a_process_is_refused_with_the_emergency_action():
    rig = Rig(own_process=True)
    with pytest.raises(ShieldError, match="top level of a module"):
        rig.loop.run(ticks=1)
    assert rig.actions == [rig.guard.manifest.emergency_action]


def test_shield_run_drives_the_simulated_plant_and_records_it(tmp_path):
    controller = f"{ROOT}/examples/reckless.py:full_speed_ahead"
    text = shield("run", "cartpole", "--controller", controller, "--seconds", 0.6, "--record", tmp_path / "a").stdout
    ticks = Recording.load(tmp_path / "a").ticks
    assert "at 50 Hz" in text and "no failure" in text and np.ptp(ticks["observation"][:-1], axis=0).all()
    assert "50 Hz, and not 60 Hz" in refusal("run", "cartpole", "--rate", 60)
