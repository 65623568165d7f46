"""A shield as C: the files of `shield compile`, and the native backend."""

import os
import pickle
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from conftest import QUICK_CLAIM, ROOT, SHIPPED, refusal, shield

from shield import Reason, Shield, ShieldError, checksum
from shield.native.cases import varied_inputs

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
CORTEX_M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2"]
QUICK = ["double-integrator", "pendulum", "cliff-walking"]
EVERY_SHIELD = [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in SHIPPED]


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def self_test(folder, name, *flags):
    run("cc", *STRICT, *flags, f"{name}.c", f"{name}_test.c", "-lm", "-o", "test", cwd=folder)
    return run(folder / "test", cwd=folder)


def assert_same_decisions(file, count):
    ours, theirs = (Shield.load(file, backend, allow_unmeasured=True) for backend in ("native", "onnxruntime"))
    inputs, space = varied_inputs(theirs.manifest, count, seed=1), theirs.manifest.actions
    got, expected = ours.filter_batch(*inputs), theirs.filter_batch(*inputs)
    assert set(expected.reason) >= {Reason.OUT_OF_DOMAIN, Reason.INVALID_ACTION, Reason.INVALID_OBSERVATION}
    np.testing.assert_allclose(got.value, expected.value, atol=1e-4)
    same = got.reason == expected.reason
    assert (np.abs(expected.value[~same] - theirs.threshold) < 1e-5).all()
    if space.kind == "continuous":
        assert (np.abs(got.action - expected.action)[same] <= 2e-4 * space.scale()[1]).all()
    else:
        rows = same & (got.action != expected.action)
        nearest = inputs[0][rows].clip(*theirs.manifest.observations.bounds())
        memory = None if inputs[2] is None else inputs[2][rows]
        # A tie is between equal values, or lies where the least nudge changes onnxruntime's own choice.
        tied = np.isclose(
            *(theirs.filter_batch(nearest, each.action[rows], memory).value for each in (got, expected)), atol=1e-5
        )
        for nudge in np.random.default_rng(0).normal(1, 1e-5, (64, nearest.shape[1])):
            tied |= theirs.fallback(nearest * nudge, memory) == got.action[rows]
        assert tied.all()
    if expected.memory is not None:
        np.testing.assert_array_equal(got.memory[same], expected.memory[same])
    for row in range(50):
        one = ours.filter(*(None if each is None else each[row] for each in inputs))
        assert (one.reason, one.value) == (got.reason[row], got.value[row]) and np.all(one.action == got.action[row])


@pytest.mark.parametrize("name", EVERY_SHIELD)
def test_c_and_onnxruntime_decide_alike_on_good_and_bad_inputs(name):
    assert_same_decisions(name, 100_000)


@pytest.mark.parametrize("name", EVERY_SHIELD)
def test_the_c_has_no_warning_no_undefined_behaviour_no_heap_and_no_state(name, tmp_path):
    shield("compile", name, "--out", tmp_path, "--name", "it")
    assert re.fullmatch(r"0 of \d\d cases differ\n", self_test(tmp_path, "it", *SANITIZERS))
    run("cc", *STRICT, "-O2", "-fno-stack-protector", "-c", "it.c", cwd=tmp_path)
    symbols = [line.split()[-2:] for line in run("nm", "it.o", cwd=tmp_path).splitlines()]
    assert [name for kind, name in symbols if kind not in "Utr"] == ["it_filter"]
    assert all(re.fullmatch(r"mem(cpy|set)|[a-z]+f", name) for kind, name in symbols if kind == "U")


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_the_c_links_for_a_cortex_m4(name, tmp_path):
    shield("compile", name, "--out", tmp_path, "--name", "it")
    run(*CORTEX_M4, *STRICT, "-nostartfiles", "-Wl,--entry=it_filter", "it.c", "-lm", "-o", "it.elf", cwd=tmp_path)
    assert "malloc" not in run("arm-none-eabi-nm", "it.elf", cwd=tmp_path)


def test_a_table_with_a_hold_and_a_smooth_override_compiles(trained_tank, tmp_path):
    settings = "--set", "override.mode=smooth", "--set", "override.hold_steps=2", *QUICK_CLAIM
    shield("export", trained_tank / "run", "--out", tmp_path / "held.onnx", *settings)
    assert_same_decisions(tmp_path / "held.onnx", 20_000)


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted((ROOT / "tests" / "format-1").rglob("*.onnx")), ids=lambda path: path.name)
def test_files_of_earlier_releases_compile(file):
    assert_same_decisions(file, 20_000)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    shield("compile", "double-integrator", "--out", folder)
    return folder


def test_the_self_test_notices_a_changed_weight(generated, tmp_path):
    shutil.copytree(generated, tmp_path, dirs_exist_ok=True)
    source = tmp_path / "double_integrator.c"
    source.write_text(source.read_text().replace("-0x1.", "0x1.", 40))
    with pytest.raises(AssertionError, match=r"[1-9]\d* of \d+ cases differ"):
        self_test(tmp_path, "double_integrator")


def test_fast_math_is_refused_because_it_would_pass_nan(generated):
    with pytest.raises(AssertionError, match="let a NaN pass"):
        run("cc", "-ffast-math", "-fsyntax-only", "double_integrator.c", cwd=generated)


def test_no_text_from_a_file_escapes_into_the_c(tmp_path):
    attack = '*/ #error out /* ??/\\n#error out\\n\\" {{ 7 }} \\\\'
    model = onnx.load(ROOT / "policies" / "double-integrator.onnx")
    manifest = model.metadata_props[0]
    manifest.value = manifest.value.replace('["x","v"]', f'["{attack}","v"]').replace('"left"', f'"{attack}"')
    model.doc_string = model.graph.name = model.graph.node[0].name = model.producer_name = "*/\n#error out\n"
    file = tmp_path / '9 */"\n#error.onnx'.replace("/", "")
    file.write_bytes(checksum.seal(model.SerializeToString()))
    assert "#error out" in Shield.load(file).manifest.observations.names[0]
    shield("compile", file, "--out", tmp_path)
    assert self_test(tmp_path, "shield_9_error").startswith("0 of")
    assert not any("#error out" in path.read_text() for path in tmp_path.glob("*.[ch]"))


def test_compile_overwrites_nothing_unasked_and_refuses_a_bad_name(tmp_path):
    (tmp_path / "corridor_test.c").write_text("mine")
    assert "already exists" in refusal("compile", "corridor", "--out", tmp_path)
    for name in ("a b", "1a", "../a", "math", ""):
        assert "cannot name C code" in refusal("compile", "corridor", "--out", tmp_path, "--name", name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("corridor_test.c", "mine")]


def test_the_backend_compiles_once_and_trusts_only_a_whole_library_in_a_private_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    guard = Shield.load("corridor", backend="native")
    (library,) = (tmp_path / "controller-shield").iterdir()
    monkeypatch.setenv("CC", "no-such-compiler")
    copy = pickle.loads(pickle.dumps(guard))
    assert copy.backend == "native" and copy.filter(0, 1) == Shield.load("corridor").filter(0, 1)

    data = library.read_bytes()
    library.unlink()
    library.write_bytes(data[:-100])
    with pytest.raises(ShieldError, match="needs a C compiler, and found no 'no-such-compiler'"):
        Shield.load("corridor", backend="native")
    library.parent.chmod(0o777)
    with pytest.raises(ShieldError, match="Others can write"):
        Shield.load("corridor", backend="native")
    with pytest.raises(ShieldError, match="Did you mean 'native'"):
        Shield.load("corridor", backend="nativ")


@pytest.mark.parametrize("backend", ["onnxruntime", "native"])
def test_threads_share_a_shield_and_keep_their_own_answers(backend):
    guard = Shield.load("pendulum", backend=backend)
    observations, actions, _ = varied_inputs(guard.manifest, 8000, seed=2)
    alone = list(map(guard.filter, observations, actions))
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(guard.filter, observations, actions))
    assert [(*each.action, *each[1:]) for each in together] == [(*each.action, *each[1:]) for each in alone]


def python_result():
    guard, state, overrides, furthest = Shield.load("double-integrator"), np.zeros(2), 0, 0
    for _ in range(1000):
        decision = guard.filter(state, 1)
        state = state + 0.01 * np.array([state[1], 2 * decision.action - 1])
        overrides, furthest = overrides + decision.overridden, max(furthest, state[0])
    assert 0.9 < furthest < 1
    return f"{overrides} overrides, furthest {furthest:.4f}\n"


def test_the_c_example_does_what_python_does(generated, tmp_path):
    sources = ROOT / "examples" / "c" / "main.c", generated / "double_integrator.c"
    run("cc", *STRICT, f"-I{generated}", *sources, "-lm", "-o", "example", cwd=tmp_path)
    assert run(tmp_path / "example", cwd=tmp_path) == python_result()


@pytest.mark.slow
def test_the_cpp_example_does_what_python_does(tmp_path):
    prefix = ROOT / ".venv" / "onnxruntime-cpp"
    headers, libraries = next(prefix.rglob("onnxruntime_cxx_api.h")).parent, prefix / "lib"
    link = f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime", "-o", "example"
    run("c++", "-std=c++17", "-Wall", ROOT / "examples" / "cpp" / "main.cpp", f"-I{headers}", *link, cwd=tmp_path)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert run(tmp_path / "example", ROOT / "policies" / "double-integrator.onnx", cwd=tmp_path) == python_result()


@pytest.mark.slow
def test_the_javascript_example_does_what_python_does(tmp_path):
    shutil.copytree(ROOT / "examples" / "js", tmp_path, dirs_exist_ok=True)
    run("npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", cwd=tmp_path)
    assert run("node", "main.mjs", ROOT / "policies" / "double-integrator.onnx", cwd=tmp_path) == python_result()
