PYTHON ?= python3
GPU_PYTHON ?= 3.12
BIN := .venv/bin
DATA := .cache/data
in_both = $(BIN)/python benchmarks/$1 pytorch $2 && $(BIN)/python benchmarks/$1 jax $2

.PHONY: demo test test-all curves validity controls soak sweep lint format bench gpu-check gpu-wheels image-check slurm-check xla-check

demo: .venv/installed
	$(BIN)/algoperf compare examples/demo.yaml --data_dir=$(DATA) --experiment_dir=experiments/demo

test: .venv/installed
	$(BIN)/algoperf data prepare mnist --scale=mini --data_dir=$(DATA)
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow and not hardware'

test-all: test
	$(BIN)/pytest -n 2 --dist worksteal -m 'slow and not hardware'

curves: .venv/installed
	$(BIN)/python scripts/loss_curves.py $(FLAGS)

validity: .venv/installed
	$(BIN)/python scripts/validity.py --data_dir=$(DATA) $(FLAGS)

controls: .venv/installed
	$(BIN)/python scripts/controls.py --data_dir=$(DATA) $(FLAGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

soak: .venv/installed
	SOAK_LONG=1 $(BIN)/pytest -n 2 --dist worksteal -rP tests/e2e/test_soak.py

sweep: .venv/installed
	$(BIN)/python scripts/sweep.py $(FLAGS)

bench: .cache/baselines/installed
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/scoring.py
	$(call in_both,idle_step.py,--data_dir=$(DATA))
	$(call in_both,step_overhead.py,--data_dir=$(DATA))
	$(call in_both,first_step.py,--data_dir=$(DATA))
	$(call in_both,growth.py,--data_dir=$(DATA))
	$(call in_both,mini_trials.py,--data_dir=$(DATA))
	$(call in_both,wrapped_overhead.py)
	$(call in_both,rank_clock.py)
	$(BIN)/python benchmarks/study_overhead.py --data_dir=$(DATA)
	$(BIN)/python benchmarks/speech_step.py librispeech_deepspeech
	$(BIN)/python benchmarks/speech_step.py librispeech_conformer
	$(call in_both,beam_search.py,--sentences=8)
	$(BIN)/python benchmarks/language_loaders.py
	$(BIN)/python benchmarks/criteo_batches.py --tensorflow_python=.cache/baselines/bin/python
	$(BIN)/python benchmarks/criteo_ogbg_memory.py
	$(BIN)/python benchmarks/imagenet_stream.py --workload=imagenet_resnet
	$(BIN)/python benchmarks/imagenet_stream.py --workload=imagenet_vit
	$(BIN)/python benchmarks/image_models.py
	$(call in_both,device_memory.py)
	$(call in_both,checkpoint_memory.py)

# TensorFlow stays apart, since it pins packages that JAX needs too.
.cache/baselines/installed: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt pytorch-lightning transformers
	$(PYTHON) -m venv .cache/baselines
	.cache/baselines/bin/pip install --quiet tensorflow
	touch $@

# With the machine's own torch and JAX, so this installs into no environment and needs no network.
gpu-check:
	$(if $(wildcard .cache/wheels/*.whl),$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target=.cache/gpu .cache/wheels/*.whl)
	PYTHONPATH=.:.cache/gpu $(PYTHON) scripts/gpu_check.py $(FLAGS)

# What an image for machine learning tends to lack, to take along to a machine with no network.
gpu-wheels:
	$(PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --dest=.cache/wheels \
		--python-version=$(GPU_PYTHON) --platform=manylinux_2_28_x86_64 --platform=manylinux2014_x86_64 \
		cffi google-crc32c jraph==0.0.6.dev0 ml-collections pycparser pytorch-optimizer schedulefree soundfile

image-check: .venv/installed
	$(BIN)/algoperf data prepare mnist --scale=mini --data_dir=$(DATA)
	DATA=$(DATA) scripts/image_check.sh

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
