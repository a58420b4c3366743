PYTHON ?= python3
BIN := .venv/bin
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test lint test-fleet clean

demo: .venv/.product
	$(BIN)/edgepacb demo

test: .venv/.tools
	$(ONE_THREAD) $(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The slow checks against other programs. Installing those needs Debian or Ubuntu, and root or sudo.
test-fleet: .venv/.tools .venv-mlserver/.ready
	tests/fleet/install-programs.sh
	PATH="$$PATH:$(CURDIR)/.venv-mediamtx/bin" $(ONE_THREAD) $(BIN)/pytest -q -rs -m fleet --timeout 3000

clean:
	rm -rf .venv .venv-* .*_cache .hypothesis

.venv/.product: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "edgepacb needs Python 3.11 or later; try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[all]"
	@touch $@

.venv/.tools: .venv/.product requirements-dev.txt
	$(BIN)/pip install -q -c constraints.txt -r requirements-dev.txt
	@touch $@

.venv-mlserver/.ready: tests/fleet/mlserver-requirements.txt
	$(PYTHON) -m venv .venv-mlserver
	.venv-mlserver/bin/pip install -q -r $<
	@touch $@
