PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint types shields peers

# Each demo trains into a new folder, so it can be repeated and overwrites nothing.
demo: .venv/train-installed
	@mkdir -p runs
	@set -e; out=$$(mktemp -d runs/demo-XXXX); set -x; \
	$(BIN)/shield train cartpole --out $$out/run --set learner.rounds=12 --set claim.failure_rate=0.001; \
	$(BIN)/shield export $$out/run --out $$out/cartpole.onnx; \
	$(BIN)/shield eval $$out/cartpole.onnx --controller examples/reckless.py:full_speed_ahead

test: lint types
	$(BIN)/pytest -q -n 2 --dist loadgroup

# The longer trainings, and other toolchains. It needs node, npm, micromamba, a C++ compiler and arm-none-eabi-gcc.
test-slow: .venv/dev-installed .venv/onnxruntime-cpp
	$(BIN)/pytest -q -n 2 --dist loadgroup -m slow

.venv/onnxruntime-cpp:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge 'onnxruntime-cpp=*=*cpu*'

# The peers need an old jax, and our start-up is timed on a plain install, so each gets an environment.
peers:
	$(PYTHON) -m venv runs/peers/theirs
	runs/peers/theirs/bin/pip install --quiet --requirement benchmarks/peers/requirements.txt
	$(PYTHON) -m venv runs/peers/ours
	runs/peers/ours/bin/pip install --quiet ".[native]"
	runs/peers/ours/bin/python benchmarks/peers/compare.py runs/peers/theirs/bin/python

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the package mapping in pyproject.toml, so it gets the installed layout as links.
types: .venv/dev-installed
	@set -e; tree=$$(mktemp -d); trap 'rm -r "$$tree"' EXIT; root=$$(pwd); mkdir "$$tree/shield"; \
	ln -s "$$root"/shield/* "$$root/trainers" "$$root/policies" "$$root/configs" "$$tree/shield"; \
	cd "$$tree"; "$$root/$(BIN)/mypy" --config-file "$$root/pyproject.toml" --cache-dir "$$root/.mypy_cache" shield

# Rebuilds every shipped shield from its config.
shields: $(patsubst configs/%.yaml,shield-%,$(wildcard configs/*.yaml))

shield-%: .venv/train-installed
	$(BIN)/shield train $* --out runs/$* --overwrite
	$(BIN)/shield export runs/$* --out policies/$*.onnx --overwrite

.PRECIOUS: .venv/%-installed
.venv/%-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[$*]"
	touch $@
