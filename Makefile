PYTHON ?= python3
BIN := .venv/bin
DATA := .cache/data
MARKS := not slow and not hardware

.PHONY: demo test test-all lint format bench gpu-check slurm-check xla-check

demo: .venv/installed
	$(BIN)/algoperf compare nadamw adamw muon --workloads=mnist,criteo1tb,ogbg \
		--studies=3 --trials=2 --jobs=2 --data_dir=$(DATA) --experiment_dir=experiments/demo

test: .venv/installed
	$(BIN)/algoperf data prepare mnist --scale=mini --data_dir=$(DATA)
	$(BIN)/pytest -n 2 -m '$(MARKS)'

test-all:
	$(MAKE) test MARKS='not hardware'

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
	$(BIN)/python benchmarks/scoring.py
	$(BIN)/python benchmarks/step_overhead.py pytorch --data_dir=$(DATA)
	$(BIN)/python benchmarks/step_overhead.py jax --data_dir=$(DATA)
	$(BIN)/python benchmarks/speech_step.py librispeech_deepspeech
	$(BIN)/python benchmarks/speech_step.py librispeech_conformer
	$(BIN)/python benchmarks/beam_search.py pytorch
	$(BIN)/python benchmarks/beam_search.py jax
	$(BIN)/python benchmarks/language_loaders.py
	$(BIN)/python benchmarks/criteo_batches.py
	$(BIN)/python benchmarks/criteo_ogbg_memory.py
	$(BIN)/python benchmarks/imagenet_stream.py
	$(BIN)/python benchmarks/wrapped_overhead.py pytorch
	$(BIN)/python benchmarks/wrapped_overhead.py jax
	$(BIN)/python benchmarks/rank_clock.py pytorch
	$(BIN)/python benchmarks/rank_clock.py jax
	$(BIN)/python benchmarks/study_overhead.py --data_dir=$(DATA)

gpu-check: .venv/installed
	$(BIN)/python benchmarks/gpu_check.py

slurm-check: .venv/installed
	tests/hardware/slurm.sh $(BIN)/pytest tests/hardware/test_slurm.py

xla-check: .cache/xla/installed
	.cache/xla/bin/pytest tests/hardware/test_xla.py

# torch_xla ends at 2.9, and needs the torch of its own version.
.cache/xla/installed: setup.cfg
	$(PYTHON) -m venv .cache/xla
	.cache/xla/bin/pip install --quiet --editable . torch==2.9.0 torch_xla==2.9.0 wrapt hypothesis pytest
	touch $@

.venv/installed: setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "algoperf needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
