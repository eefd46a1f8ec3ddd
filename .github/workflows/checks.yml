name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install PyTorch without CUDA
        run: |
          python -m venv .venv
          .venv/bin/pip install --no-deps --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker build --file docker/Dockerfile --target cpu --tag algoperf:cpu .
      - name: Train in it, with no network
        run: |
          for framework in pytorch jax; do
            docker run --rm --network none algoperf:cpu -f "$framework" -w mnist --scale=smoke --nproc=2
          done
