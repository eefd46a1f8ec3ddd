PYTHON ?= python3
BIN := .venv/bin
DATA := .cache/data
MARKS := not slow

.PHONY: demo test test-all lint format bench

demo: .venv/installed
	$(BIN)/python submission_runner.py --framework=pytorch --workload=mnist --scale=mini \
		--data_dir=$(DATA) --append_timestamp

test: .venv/installed
	$(BIN)/algoperf data prepare mnist --scale=mini --data_dir=$(DATA)
	$(BIN)/pytest -n 2 -m '$(MARKS)'

test-all:
	$(MAKE) test MARKS=

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: .venv/installed
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/step_overhead.py pytorch --data_dir=$(DATA)
	$(BIN)/python benchmarks/step_overhead.py jax --data_dir=$(DATA)
	$(BIN)/python benchmarks/speech_step.py librispeech_deepspeech
	$(BIN)/python benchmarks/speech_step.py librispeech_conformer

.venv/installed: setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "algoperf needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
