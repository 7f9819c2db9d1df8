PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
# Without compiled bytecode, importing Keras takes three times as long.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint requirements.lock
EXTRAS := mlflow onnx postgres pretrained ray serve tensorboard tune dev
PYTEST := $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile
TABLES ?=

.PHONY: demo setup test test-slow test-all test-gpu lint docs bench bench-quick bench-gpu bench-peers lock

demo: .venv/base
	$(BIN)/annctl train configs/people.yaml
	$(BIN)/annctl evaluate
	$(BIN)/annctl predict --age 32 --state ME --income 61000 --politics liberal

setup: .venv/full

# Two workers fill two cores, and further threads would only wait for each other.
test test-slow: export OMP_NUM_THREADS = 1
test test-slow: export TF_NUM_INTRAOP_THREADS = 1
test test-slow: export TF_NUM_INTEROP_THREADS = 1
test: lint .venv/postgresql
	$(PYTEST) -m "not slow"

test-slow: .venv/full .venv/postgresql
	$(INSTALL) --requirement pyproject.toml --extra browser
	.ci/install-chromium
	$(PYTEST) -m slow

test-all: test test-slow

test-gpu: .venv/gpu
	$(BIN)/pytest --quiet --numprocesses 4 tests/gpu/*.py

lint: .venv/full
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/full
	$(BIN)/python tests/test_docs.py

bench-quick: .venv/full .venv-light-peers/done
	$(BIN)/python -m benchmarks --quick

bench: .venv/full .venv-light-peers/done
	$(BIN)/python -m benchmarks $(ONLY) $(if $(TABLES),--tables $(TABLES))

bench-gpu: .venv/gpu .venv-gpu-peers/done
	$(BIN)/python -m benchmarks gpu

bench-peers: .venv-light-peers/done .venv-peers/done .venv-autogluon/done .venv-chronos/done

PEERS_PYTHON := $(BIN)/python
# AutoGluon has no release for a later one.
.venv-autogluon/done: PEERS_PYTHON := 3.13

.venv-%/done: benchmarks/environments/%.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --no-project --python $(PEERS_PYTHON) $(@D)
	$(BIN)/uv pip install --quiet --no-config --python $(@D) --compile-bytecode --requirement $<
	touch $@

# h5py is left to TensorFlow, whose wheels each ask for another release of it.
lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml $(addprefix --extra ,$(EXTRAS) browser) --universal --upgrade \
		--python-version $(PYTHON_VERSION) --no-emit-package h5py --no-header --no-annotate --output-file requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.14.1

.venv/base: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q annctl
	touch $@

.venv/full: .venv/base
	$(INSTALL) --editable . --requirement pyproject.toml $(addprefix --extra ,$(EXTRAS))
	touch $@

.venv/gpu: .venv/full
	$(INSTALL) --requirement pyproject.toml --extra gpu
	touch $@

.venv/postgresql: | $(BIN)/uv
	.ci/install-postgresql .venv/postgres
	touch $@
