# Needs Python 3.11 or newer. Every target makes the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint format bench bench-peer chaos tools constraints

demo: .venv/server.installed
	@$(BIN)/pinfold demo

test: .venv/dev.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/dev.installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: .venv/dev.installed
	$(BIN)/python -m tests.bench $(ARGS)

# The peer of `make bench`, IBM ContextForge, in an environment of its own. It needs Python 3.12.
PEER_PYTHON ?= python3.12
bench-peer:
	$(PEER_PYTHON) -m venv .peer
	.peer/bin/python -m pip install --quiet --disable-pip-version-check mcp-contextforge-gateway==1.1.0 'psycopg[binary]'

chaos: .venv/dev.installed
	$(BIN)/python -m tests.chaos $(ARGS)

# Traefik, Node and the npm packages, for the tests against other implementations.
tools: .tools/bin/traefik
	cd tests/node && PATH="$(CURDIR)/.tools/bin:$$PATH" npm install --ignore-scripts --no-audit --no-fund

# Pins what is installed now. Upgrade first, then run the tests.
constraints:
	echo "# The versions that the tests pass with. Written by \`make constraints\`." > constraints.txt
	$(BIN)/python -m pip freeze --exclude-editable >> constraints.txt

.tools/bin/traefik:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools" --channel conda-forge traefik=3 nodejs=22

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Pinfold needs Python 3.11 or newer: name one, as in `make PYTHON=python3.12`")'
	$(PYTHON) -m venv .venv
