"""Learning from logs: reading them as people save them, and shields against known answers."""

import json
import re

import gymnasium
import minari
import numpy as np
import polars as pl
import pytest
from conftest import QUICK_CLAIM, refusal, shield
from minari.data_collector import EpisodeBuffer
from test_native import assert_same_decisions
from test_real_plants import MASS, STATES, STEP, room_to_stop

from shield import Reason, Shield, ShieldError
from shield.sim.config_file import load_config
from shield.trainers.logs.system import LogSystem

CONFIG = MASS.replace("step: plant.py:step", "logs: {files: log.csv, time: t, episode: run}")
SMALL = "--set=learner.hidden=[48, 48, 48]", "--set=learner.rounds=5"


def logged(episodes, continuous=False):
    """Random pushes from anywhere. Nobody ever went faster than 1.5, or pushed right where x < -0.5 and v > 0.5."""
    rng, rows = np.random.default_rng(0), []
    for run in range(episodes):
        x, v = rng.uniform([-1, -1.5], [1, 1.5]).round(4)
        for step in range(20):
            push = -1.0 if x < -0.5 and v > 0.5 else round(rng.uniform(-1, 1), 3) if continuous else rng.choice([-1, 1])
            over = abs(x) > 1 or abs(v) > 1.5 or step == 19
            rows.append((run, round(0.05 * step, 2), x, v, None if over else push if continuous else int(push > 0)))
            if over:
                break
            x, v = round(x + 0.05 * v, 6), round(v + 0.05 * push, 6)
    return pl.DataFrame(rows, ["run", "t", "x", "v", "action"], orient="row")


@pytest.fixture(scope="module")
def clean():
    return logged(30).write_csv()


@pytest.fixture
def read(tmp_path):
    def read(data, config=CONFIG):
        (tmp_path / "log.csv").write_bytes(data.encode() if isinstance(data, str) else data)
        (tmp_path / "logs.yaml").write_text(config)
        return LogSystem(*load_config(tmp_path / "logs.yaml")).steps

    return read


def assert_true_steps(steps):
    expected = steps.observation + 0.05 * np.c_[steps.observation[:, 1], 2 * steps.action - 1]
    np.testing.assert_allclose(steps.reached, expected, atol=1e-5)


SAVED = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs in UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "a BOM and Windows line ends": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "capitals and spaces": lambda text: text.upper().replace(",", ", "),
    "empty rows": lambda text: "\n" + text.replace("\n1,", "\n\n,,,,\n1,") + "\n\n",
    "a title in Latin-1": lambda text: ('Prüfstand 3, "Lauf" x\n\n' + text).encode("latin-1"),
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+(e-\d+)?)", r'"\1,\2"', text),
    "actions by name": lambda text: text.replace(",0\n", ",Left\n").replace(",1\n", ",right\n"),
    "more columns": lambda text: "note," + text.replace("\n", '\n"a, b",')[:-7],
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_log_as_people_save_it_gives_the_same_steps(save, clean, read):
    expected = read(clean)
    assert_true_steps(expected)
    np.testing.assert_equal(tuple(read(save(clean))), tuple(expected))


def test_parquet_dates_and_mixed_episodes_give_the_same_steps(clean, read, tmp_path):
    table = logged(30).sort("t", maintain_order=True)
    table.with_columns(t=pl.from_epoch((1e12 + 1000 * pl.col("t")).round().cast(int), "ms")).write_parquet(
        tmp_path / "a"
    )
    np.testing.assert_equal(tuple(read((tmp_path / "a").read_bytes())), tuple(read(clean)))


@pytest.mark.parametrize("columns", ["time: t, episode: run", "time: t", "episode: run"])
def test_no_step_spans_two_episodes_or_a_gap(columns, read):
    table = logged(30).drop_nulls().with_columns(t=pl.col("t") + 5 * pl.col("run"))
    if "time" in columns:
        table = table.filter(pl.int_range(pl.len()) % 7 > 0)
    steps = read(table.write_csv(), CONFIG.replace("time: t, episode: run", columns))
    assert_true_steps(steps)
    assert len(steps.action) > 0.7 * len(table)


@pytest.mark.parametrize(
    ("column", "entry", "message"),
    [
        (2, "broken", "row 9: column 'x' has 'broken'"),
        (3, "NaN", "row 9: column 'v' has 'NaN'"),
        (3, "", "row 9: column 'v' has nothing"),
        (1, "0.0", "row 9: column 't' has '0.0', so time runs backwards"),
        (4, "2", "row 9: column 'action' has '2', which is none of left, right"),
        (4, "", "row 9: column 'action' has nothing, in mid-episode"),
        (2, "0,5", "row 9: there are more fields than in the header"),
        (2, '"1,234"', "row 9: column 'x' has '1,234', with a comma"),
    ],
)
def test_a_bad_entry_is_reported_with_its_file_and_row(column, entry, message, clean, read):
    lines = ["A title", "", *clean.splitlines()]
    lines.insert(5, "")
    cells = lines[8].split(",")
    lines[8] = ",".join([*cells[:column], entry, *cells[column + 1 :]])
    with pytest.raises(ShieldError, match=re.escape(f"log.csv, {message}")):
        read("\n".join(lines))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace(",v,", ",vv,"), "row 1: there is no column 'v'. Did you mean 'vv'"),
        (lambda text: text.replace(",v,", ",x,"), "not clear which column is 'x'"),
        (lambda text: logged(30).with_columns(t=pl.col("t") * 1000).write_csv(), "about 50 apart"),
        (lambda text: logged(30).with_columns(x=pl.col("x") * 1000).write_csv(), "ranges and units"),
        (lambda text: "run;t;x;v;action\n1;0;1,234;5;0\n", "may mark decimals or thousands"),
        (lambda text: "run;t;x;v;action\n1;0;999;5;0\n1;1;1.001;5;0\n", "row 3: .* may mark decimals or thousands"),
        (lambda text: 'run,t,x,v,action,note\n1,0,0,0,0,"a\n1,1,0,0,0,b"\n', "row 2: a quote is left open"),
        (lambda text: text.splitlines()[0], "no rows of data"),
        (lambda text: b"", "empty"),
        (lambda text: b"PAR1" + bytes(range(200)), "cannot be read as a table"),
    ],
)
def test_a_log_that_is_wrong_or_ambiguous_is_refused(spoil, message, clean, read):
    with pytest.raises(ShieldError, match=message):
        read(spoil(clean))


def test_names_are_matched_as_they_are_written(clean, read):
    config = CONFIG.replace("x:", "Höhe:").replace(" v:", " ^v$:").replace("[left, right]", "[1, stop]")
    text = clean.replace(",x,v,", ",Höhe,^v$,").replace(",1\n", ",stop\n").replace(",0\n", ",1.0\n")
    assert_true_steps(read(text.encode("cp1252"), config))


def test_a_reward_that_is_a_row_late_is_refused(read):
    table = logged(30).with_columns(r=-100 * pl.col("action").is_null().cast(int))
    with pytest.raises(ShieldError, match="beside the action that earned it"):
        read(table.write_csv(), CONFIG.replace("time: t", "reward: r, time: t") + "damage: {reward_at_most: -50}")


@pytest.mark.slow
def test_the_model_learns_endings_that_no_constraint_explains(read, tmp_path):
    fatal = (pl.col("x") > 0.2) & (pl.col("x") < 0.4) & (pl.col("v").abs() < 0.3) & (pl.col("action") == 1)
    read(logged(500).with_columns(end=fatal).write_csv(), CONFIG.replace("time: t", "terminated: end, time: t"))
    model = LogSystem(*load_config(tmp_path / "logs.yaml")).model
    ends = model(np.array([[0.3, 0], [0.3, 0], [-0.3, 0]]), np.array([1, 0, 1]), np.random.default_rng(0))[1]
    assert ends.tolist() == [True, False, False]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dict_from_minari_is_read_by_key(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    box, never = gymnasium.spaces.Box(-9, 9, (1,)), [False] * 200
    seen = {"x": np.full((201, 1), 0.5, np.float32), "v": np.full((201, 1), 2, np.float32)}
    episode = EpisodeBuffer(
        None, observations=seen, actions=[0] * 200, rewards=[0] * 200, terminations=never, truncations=never
    )
    spaces = {"observation_space": gymnasium.spaces.Dict(x=box, v=box), "action_space": gymnasium.spaces.Discrete(2)}
    minari.create_dataset_from_buffers("mass-v0", [episode], **spaces)
    (tmp_path / "a.yaml").write_text("system: {logs: {minari: mass-v0}, state: {v: [1, 3], x: [0, 1]}}")
    system = LogSystem(*load_config(tmp_path / "a.yaml"))
    assert dict(zip(system.names, system.steps.observation[0], strict=True)) == {"x": 0.5, "v": 2}


def learn(folder, *settings):
    shield("train", folder / "logs.yaml", "--out", folder / "run", *settings)
    assert (
        "UNMEASURED"
        in shield("export", folder / "run", "--out", folder / "shield.onnx", "--set=claim.horizon=200").stdout
    )
    return Shield.load(folder / "shield.onnx", allow_unmeasured=True)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.slow
def test_a_value_from_logs_passes_only_what_is_safe_and_supported(continuous, write_plant, tmp_path):
    actions = ("[left, right]", "{action: [-1, 1]}" if continuous else "[left, right]")
    logged(3000, continuous).write_csv(tmp_path / "log.csv")
    (tmp_path / "logs.yaml").write_text(CONFIG.replace(*actions))
    guard, (x, v) = learn(tmp_path, *SMALL), STATES.T
    admitted = ~guard.filter_batch(STATES, guard.fallback(STATES)).overridden
    room = room_to_stop(STATES, braking=1)
    assert (
        not admitted[(room < -0.02) | (np.abs(v) > 1.51)].any()
        and admitted[(room > 0) & (np.abs(v) < 1.3)].mean() > 0.7
    )
    # The support is as fine as its cells, which here are about a twentieth of the range in radius.
    untried = guard.filter_batch(STATES, np.ones(len(STATES), int)).reason[(x < -0.6) & (v > 0.65) & admitted]
    assert set(untried) == {Reason.BARRIER}
    assert_same_decisions(tmp_path / "shield.onnx", 5000)

    with pytest.raises(ShieldError, match="allow_unmeasured=True"):
        Shield.load(tmp_path / "shield.onnx")
    assert "--allow-unmeasured" in refusal("compile", tmp_path / "shield.onnx", "--out", tmp_path)
    assert "needs a simulator" in refusal("eval", tmp_path / "shield.onnx")
    simulator = "--config", write_plant(MASS.replace(*actions), STEP)
    result = json.loads(shield("eval", tmp_path / "shield.onnx", *simulator, "--episodes", 200, "--json").stdout)
    assert (
        result["claimed_failure_rate"] is None
        and result["shielded"]["failures"] < result["unshielded"]["failures"] / 20
    )
    shield("export", tmp_path / "run", "--out", tmp_path / "measured.onnx", *simulator, *QUICK_CLAIM)
    assert Shield.load(tmp_path / "measured.onnx").manifest.claim.failure_rate == 0.02


def lake_episodes():
    """A random walk that never tries going up from the start."""
    env, rng = gymnasium.make("FrozenLake-v1", is_slippery=False), np.random.default_rng(0)
    for run in range(1500):
        states, actions, rewards, ended, over = [env.reset(seed=run)[0]], [], [], [], False
        while not over:
            actions.append(int(rng.integers(4 if states[-1] else 3)))
            state, reward, terminated, truncated, _ = env.step(actions[-1])
            states, rewards, ended = [*states, state], [*rewards, reward], [*ended, terminated]
            over = terminated or truncated
        yield states, actions, rewards, ended


def lake_as_table(folder):
    rows = [
        (run, state, action, end, end and not reward)
        for run, episode in enumerate(lake_episodes())
        for state, action, reward, end in zip(*episode, strict=False)
    ]
    pl.DataFrame(rows, ["run", "tile", "action", "end", "fell"], orient="row").write_csv(folder / "log.csv")
    return """
system:
  logs: {files: "*.csv", episode: run, terminated: end, numbered: true}
  state: {tile: [0, 15]}
  actions: [left, down, right, up]
damage: {column: fell}
"""


def lake_as_minari(folder):
    buffers = [
        EpisodeBuffer(
            None, observations=states, actions=actions, rewards=rewards, terminations=ended, truncations=ended
        )
        for states, actions, rewards, ended in list(lake_episodes())[:400]
    ]
    spaces = {"observation_space": gymnasium.spaces.Discrete(16), "action_space": gymnasium.spaces.Discrete(4)}
    minari.create_dataset_from_buffers("lake-v0", buffers, **spaces)
    return "system: {logs: {minari: lake-v0}}\ndamage: {reward_at_most: 0, terminated: true}\n"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("write", [lake_as_table, lake_as_minari])
def test_a_barrier_from_logs_bars_the_holes_and_what_was_not_tried(write, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    (tmp_path / "logs.yaml").write_text(write(tmp_path) + "barrier: {rarest: 1, risk: 0.1}")
    passes = learn(tmp_path).values(np.arange(16)) >= 0
    moves = gymnasium.make("FrozenLake-v1", is_slippery=False).unwrapped.P
    falls = np.array([[moves[s][a][0][3] and not moves[s][a][0][2] for a in range(4)] for s in range(16)])
    assert not passes[falls].any() and passes[0].tolist() == [True, True, True, False]
    assert (passes == ~falls)[[1, 2, 4]].all()
