import pytest
from conftest import ROOT, refusal

from shield.sim.config_file import load_config

CLEAN = (ROOT / "examples" / "tank" / "tank.yaml").read_text()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("constraints:", "constrains:", "line 8: constrains: Unknown key. Did you mean 'constraints'?"),
        ("  dt:", "  DT:", "line 3: system.DT: Unknown key. Did you mean 'dt'?"),
        ("  dt: 0.1\n", "  dt: 0.1\n  dt: 0.2\n", 'line 4: while constructing a mapping found duplicate key "dt"'),
        ("  dt: 0.1\n", "", "system.dt: This key is missing."),
        ("dt: 0.1", "dt: 0,1", "line 3: system.dt: Input should be a valid number"),
        ("dt: 0.1", "dt: .nan", "line 3: system.dt"),
        ("dt: 0.1", "dt: true", "Expected a number, got true"),
        ("  dt", "\tdt", "line 3"),
        ("[0.2, 2.0]", "[2.0, 0.2]", "line 9: constraints.level: The limits are reversed. Did you mean [0.2, 2]?"),
        ("[0.2, 2.0]", "[0.2, 2.5]", "line 9: constraints.level: The region [0, 2.2] does not contain this."),
        ("[0.2, 2.0]", "[0,2, 2,0]", "Decimals take a point"),
        ("[0.2, 2.0]", "[null, null]", "limits nothing"),
        ("[0.2, 2.0]", "[1, 1]", "constraints.level: these limits leave no room"),
        ("  level: [0.2", "  levl: [0.2", "line 9: constraints.levl: No such state. Did you mean 'level'?"),
        ("  level: [0.2, 2.0]", "", "Give limits by name, or a margin function"),
        ("[-1, 1]", "[-1, .inf]", "line 6: system.state.inflow"),
        ("[-1, 1]", "[1e9, 1.000001e9]", "too narrow for the float32"),
        ("[close, hold, open]", "{valve: [shut, open]}", "system.actions.valve"),
        ("[close, hold, open]", "[a, a]", "same name"),
        ("  dt:", "  env: CartPole-v1\n  dt:", "exactly one of step, builtin, env and logs"),
        ("  dt:", "  periodic: [levels]\n  dt:", "Did you mean 'level'?"),
        ("tank.py:step", "tank.py:stpe", "Did you mean 'step'?"),
        ("tank.py:step", "tonk.py:step", "there is no file"),
        ("tank.py:step", "tank.step", "Expected file.py:name"),
        ("tank.py:step", "!!python/object/apply:os.getcwd []", "line 2"),
        ("constraints:", "emergency_action: clos\nconstraints:", "Did you mean 'close'?"),
        ("[0.2, 2.0]", "[0.2, .inf]", "Write an open side as null"),
        ("[0.2, 2.0]", "[0.2, 2.0]\ndt: 1", "line 10: dt: Unknown key. It belongs under system"),
        ("[0.2, 2.0]", "[0.2, 2.0]\n  0: [0, 1]\n  '0': [0, 2]", "constraints.0: This key is a duplicate"),
        ("[0.2, 2.0]", "[0.2, 2.0]\nstarts: {level: [0, 0.1]}", "starts: no state in this box"),
        ("dt: 0.1", "dt:\N{NO-BREAK SPACE}0.1", "no-break spaces"),
        (CLEAN, "system: {env: a, kwargs: {slip: {2: 0.1}}}", "system.kwargs.slip: Only finite numbers"),
        (CLEAN, "system: {env: a}\nsafe_ending: yes", "line 2: safe_ending: Expected true, false or"),
        (CLEAN, "", "holds no config"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tank, tmp_path, old, new, expected):
    tank.write_text(CLEAN.replace(old, new))
    assert expected in refusal("train", tank, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("claim.horizn=5", "--set: claim.horizn: Unknown key. Did you mean 'horizon'?"),
        ("claim.confidence=99", "--set: claim.confidence: Input should be less than 1"),
        ("learner.kind=table", "'tabular'"),
        ("system.dt.x=1", "has no keys inside it"),
        ("learner.grid=[9000, 9000]", "past the limit"),
        ("learner.grid=[9]", "one for each of the 2 states"),
        ("rounds", "--set takes key=value"),
    ],
)
def test_a_mistake_in_a_setting_is_named(tank, tmp_path, setting, expected):
    assert expected in refusal("train", tank, "--out", tmp_path / "run", "--set", setting)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "  \n\n").encode(),
        f"# Füllstand\n---\n{CLEAN}learner:\n".encode(),
        CLEAN.replace("0.1", "1e-1").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "empty rows", "title and empty section", "exponent"],
)
def test_a_config_as_editors_save_it_reads_as_the_clean_one(tank, saved):
    clean = load_config(tank)
    tank.write_bytes(saved)
    assert load_config(tank) == clean


def test_yaml_words_and_numbers_are_fine_as_names(tank):
    tank.write_text(CLEAN.replace("[close, hold, open]", "[off, no, -0.5]"))
    assert load_config(tank)[0].system.actions == ["off", "no", "-0.5"]


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 50_000,
        "a: &a [*a]",
        "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
        "#" * 10**6,
    ],
    ids=["deep", "endless", "doubling", "large"],
)
def test_a_config_past_the_limits_is_refused(tank, tmp_path, text):
    tank.write_text(text)
    assert "limit" in refusal("train", tank, "--out", tmp_path / "run")
