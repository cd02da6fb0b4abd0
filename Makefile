PYTHON ?= python3
NEWER_PYTHON ?= python3.12
BIN := .venv/bin
# What hangs most on the libraries' versions: compiling, storing, reading and drawing.
FOCUSED := tests/test_reference.py tests/test_reference_models.py tests/test_store.py \
	tests/test_formats.py tests/test_reading.py tests/test_metrics.py tests/test_families.py \
	tests/test_joint.py::test_runs_of_every_objective_and_depth_match_themselves_alone

.PHONY: demo test test-newest test-oldest lint benchmark peers accelerator

demo: .venv/installed
	$(BIN)/python -m wildtab_jax.main --config=configs/flights.py

test: .venv/installed-test
	$(BIN)/python -m pytest -n 2 --dist loadfile

test-newest: .venv/installed-stacks
	$(BIN)/uv venv --quiet --clear --python $(NEWER_PYTHON) .venv/newest
	$(BIN)/uv pip install --quiet --python .venv/newest -e ".[test]"
	.venv/newest/bin/python -m pytest -n 2 --dist loadfile $(FOCUSED)

# The lower bounds in setup.cfg. The test tools come second, since they have none.
test-oldest: .venv/installed-stacks
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct \
		--only-binary :all: --no-binary wildtab_jax -e ".[catboost,launch]"
	$(BIN)/uv pip install --quiet --python .venv/oldest -e ".[test]"
	.venv/oldest/bin/python -m pytest -n 2 --dist loadfile $(FOCUSED)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-benchmark
	$(BIN)/python -m experiments.benchmark

# AutoGluon needs an older pandas than this package does, and so an environment of its own.
peers: .venv/installed-benchmark
	$(PYTHON) -m venv .venv/autogluon
	.venv/autogluon/bin/python -m pip install --quiet torch "autogluon.tabular[catboost,lightgbm,xgboost]>=1.6"

accelerator: .venv/installed-cuda-compiler
	PYTHONPATH=.venv/cuda-compiler $(BIN)/python -m experiments.accelerator $(ARGS)

# In a folder of its own, since JAX complains at every start if it finds the plugin but no GPU.
.venv/installed-cuda-compiler: .venv/installed
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/cuda-compiler \
		jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12
	touch $@

.venv/installed: setup.cfg pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@
