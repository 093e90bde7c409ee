name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}, ${{ matrix.stages }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.11", stages: floors }
          - { os: ubuntu-24.04, python: "3.11", stages: lint workflow docs examples }
          - { os: ubuntu-24.04, python: "3.13", stages: tests cuda benchmarks }
          - { os: ubuntu-24.04, python: "3.14", stages: tests examples }
          # Arm has no 16-bit integer kernel, so this covers the BLAS pass.
          - { os: ubuntu-24.04-arm, python: "3.12", stages: tests examples }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    env:
      TORCH_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: .ci/run ${{ matrix.stages }}

  # The CUDA emulator needs Linux, so its tests skip here.
  desktop:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
          cache: pip
      - run: python -m pip install --editable ".[test]" torch
      - run: python -m pytest -n auto
