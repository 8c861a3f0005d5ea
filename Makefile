PYTHON ?= python3
BIN := .venv/bin

# Without a driver everything still runs on numpy, so a failure here is shown and does not stop make.
DRIVER := $(BIN)/python -m engine devices --install-if-needed || true

# The tests start hundreds of processes, and without bytecode each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint

run: .venv/.run
	@$(DRIVER)
	$(BIN)/python -m engine app

# Two test processes with a pool of BLAS threads each would fight over the cores.
# The files keep their order, so that each process starts the browser and the app's server only once.
test: .venv/.test
	@$(DRIVER)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 20

lint: .venv/.test node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/eslint --max-warnings 0 .

.venv/.run: requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Glassrun needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt
	touch $@

.venv/.test: .venv/.run requirements-dev.txt
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@

# Only `make lint` needs Node.js.
node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts
