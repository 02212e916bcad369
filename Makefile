PYTHON ?= python3.15
BIN := .venv/bin

.PHONY: demo test lint docs chaos frameworks bench constraints

demo: .venv/installed
	$(BIN)/gearplane demo

# `TEST_DATABASE=postgres make test` runs every test on PostgreSQL.
test: .venv/installed
	$(BIN)/python -m tests.support.prepare
	$(BIN)/python -m compileall -q control_plane runtime_agent migrations
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

# About ten minutes. `ARGS="--seed 2"` draws other faults.
chaos: .venv/installed
	$(BIN)/python -m tests.support.prepare
	$(BIN)/python -m tests.chaos $(ARGS)

# A tool loop with a failover, in the latest release of each agent framework.
frameworks: .venv/installed
	$(PYTHON) -m venv .venv/frameworks
	.venv/frameworks/bin/pip install --quiet --upgrade --group frameworks
	$(BIN)/python -m tests.support.isolate $(BIN)/python -m tests.examples.run_frameworks .venv/frameworks/bin/python

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Regenerates docs/reference, and builds the manual's site in build/site.
docs: .venv/installed
	$(BIN)/python -m tests.docs.reference
	$(BIN)/zensical build --strict

# `make bench ARGS="--quick calls"` runs one section briefly. See docs/performance.md.
bench: .venv/installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

# Records the installed versions. Run it after changing a dependency.
constraints: .venv/installed
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --constraint constraints.txt --group dev --editable ".[server,gateway,postgres,sdk,aws,azure,google,otel,train]"
	touch $@
