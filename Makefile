PYTHON ?= python3
BIN := .venv/bin
# Tests run on two processes, one thread each, where nothing can leave the machine.
# They start many more, which should not each compile our code again. tests/conftest.py orders the groups.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= tools/loopback $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

.PHONY: demo docs install lint peers test test-gpu test-large test-all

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

docs: .venv/docs
	$(BIN)/mkdocs build --strict

.venv/docs: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[docs]'
	touch $@ .venv/core

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(PYTEST)

# Without the check, every CUDA test would skip, and the target would pass.
test-gpu: install
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit(f"make test-gpu needs a CUDA device, and torch {torch.__version__} finds none. Check nvidia-smi, and that torch is a CUDA build.")'
	$(PYTEST) -rs tests/gpu tests/core/test_devices.py

test-large: install
	$(PYTEST) -m large

test-all: install
	$(PYTEST) -m ''
