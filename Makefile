PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-lowest lint kills bench lock

demo: .venv/has-ybload  ## Load a fixture into an embedded database and show some rows
	scripts/install postgres
	$(BIN)/ybload --embedded .demo --create-table --truncate-before-insert -t match fixtures/match.snappy.parquet
	$(BIN)/python scripts/embedded_psql.py .demo -c 'SELECT * FROM match LIMIT 5' -c 'SELECT count(*) FROM match'

test: .venv/has-test  ## Run the tests; ARGS goes to pytest
	scripts/install postgres postgis pgvector pgbouncer azurite
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-lowest: .venv/has-test  ## Run the tests with the oldest declared version of each dependency
	scripts/install postgres postgis pgvector pgbouncer azurite
	$(PYTHON) -m venv --clear .venv-lowest
	$(BIN)/uv pip compile pyproject.toml --quiet --resolution lowest-direct --extra dask --extra lake --no-deps \
		--output-file .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt --editable '.[test]'
	.venv-lowest/bin/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/has-test  ## Check style, types and the layers of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

kills: .venv/has-test  ## Kill hundreds of loads and tally what they leave; ARGS goes to `python -m tests.faults.kills`
	scripts/install postgres
	$(BIN)/python -m tests.faults.kills $(ARGS)

bench: .venv/has-bench  ## Time ybload beside its peers; ARGS goes to `python -m bench`
	scripts/install postgres
	$(BIN)/python -m bench $(ARGS)

lock: .venv/has-test  ## Pin what pyproject.toml asks for, keeping the present pins
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make lock' --output-file constraints.txt $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-ybload: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	touch $@ .venv/has-ybload
