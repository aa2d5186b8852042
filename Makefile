PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
DATA ?=

.PHONY: demo test test-whole test-lowest lint benchmark notebooks manual

demo: .venv/installed
	$(BIN)/finecast demo

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile -m "not whole"

test-whole: .venv/installed
	$(BIN)/pytest -n 2 -m whole

test-lowest: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --editable ".[dask,opm]"
	$(BIN)/uv pip install --quiet --python .venv-lowest --editable ".[dev]"
	.venv-lowest/bin/pytest -n 2 --dist loadfile -m "not whole"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable ".[peers]"
	$(BIN)/python benchmarks/accuracy.py $(DATA)

notebooks: .venv/installed
	PATH="$(abspath $(BIN)):$$PATH" jupytext --to ipynb --set-kernel python3 --execute notebooks/*.py

manual: .venv/installed
	$(BIN)/mkdocs build --strict

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable ".[dev]"
	touch $@
