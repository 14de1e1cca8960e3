PYTHON ?= python3
BIN := .venv/bin
# Tests run on two processes, one thread each, where nothing can leave the machine.
# They start many more, which should not each compile our code again. tests/conftest.py orders the groups.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= tools/loopback $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

.PHONY: demo install lint peers test test-large test-all

demo: .venv/core
	$(BIN)/rl train CartPole-v1 --stop-return 450 --stop-steps 200000

.venv/core: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

install: .venv/installed

.venv/installed: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/core

# The libraries of `python -m benchmarks.race`. RLtools also needs a C++ compiler.
peers: .venv-peers/installed

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(PYTEST)

test-large: install
	$(PYTEST) -m large

test-all: install
	$(PYTEST) -m ''
