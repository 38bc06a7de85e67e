PYTHON ?= python3
# The CUDA wheels to install: cu13, or cu12 for a driver older than 580.
CUDA ?= cu13
BIN := .venv/bin

.PHONY: setup demo test

setup: .venv/installed-dev

demo: .venv/installed-demo
	$(BIN)/halotile demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadgroup

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(CUDA),plot]'
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(CUDA),plot,dev]'
	touch $@ .venv/installed-demo
