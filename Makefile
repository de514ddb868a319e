PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo setup test lint

demo: .venv/.runtime
	$(BIN)/bev-odom2 demo --overwrite

setup: .venv/.development

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.runtime: setup.py setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --editable '.[cpu]'
	touch $@

.venv/.development: .venv/.runtime test/requirements.txt
	$(BIN)/pip install --requirement test/requirements.txt
	touch $@
