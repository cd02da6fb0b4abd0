PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark accelerator

demo: .venv/installed
	$(BIN)/python -m wildtab_jax.main --config=configs/flights.py

test: .venv/installed-test
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-benchmark
	$(BIN)/python -m experiments.benchmark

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
