PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo tour test test-peers test-package test-lowest lint format bench clean

demo: $(VENV)/.base
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/support/demo.sh

tour: $(VENV)/.server
	rm -rf $(VENV)/tour && mkdir $(VENV)/tour
	cd $(VENV)/tour && export TALLYMARK_DB=tour.db && \
		$(abspath $(BIN))/python $(abspath examples/tour/fill.py) && \
		$(abspath $(BIN))/tallymark ui --datasets datasets

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4

# DeepEval caps other packages and brings pytest plugins, so it gets an environment of its own.
test-peers: $(VENV)/.peers
	DEEPEVAL_TELEMETRY_OPT_OUT=1 DEEPEVAL_DISABLE_DOTENV=1 TALLYMARK_TEST_PEERS=1 \
		$(VENV)/peers/bin/python -m pytest -p no:deepeval tests/peers

test-package: $(VENV)/.test
	TALLYMARK_TEST_PACKAGE=1 $(BIN)/python -m pytest -n 2 tests/test_installed.py

test-lowest: | $(BIN)/python
	$(PYTHON) -m venv --clear $(VENV)/lowest
	$(BIN)/python tests/lowest.py > $(VENV)/lowest/pins.txt
	$(VENV)/lowest/bin/python -m pip install --quiet -c $(VENV)/lowest/pins.txt --editable ".[test]"
	$(VENV)/lowest/bin/python -m pytest -n auto --maxprocesses 4

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench:
	$(PYTHON) benchmarks/run.py $(ONLY)

clean:
	rm -rf $(VENV) benchmarks/.work

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tallymark needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.peers: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(VENV)/peers
	$(VENV)/peers/bin/python -m pip install --quiet --editable ".[peers]"
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.server: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(subst .,,$(@F))]"
	@touch $@
