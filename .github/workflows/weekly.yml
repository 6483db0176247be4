# Users get ranges of versions, which a release elsewhere can break without any commit here.
name: Weekly

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  ranges:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: test-oldest, python: "3.11" }
          - { target: test-newest, python: "3.x" }
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make "$TARGET" OLDEST_PYTHON=python NEWEST_PYTHON=python
        env:
          TARGET: ${{ matrix.target }}

  smoke:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - name: Gate a table with no extra
        run: |
          python -m venv "$RUNNER_TEMP/light"
          light=$RUNNER_TEMP/light/$([ "$RUNNER_OS" = Windows ] && echo Scripts || echo bin)
          "$light/python" -m pip install .
          "$light/python" .ci/light_install.py
      - name: Train, map and open a stored result
        run: |
          python -m pip install ".[train]"
          task=tests/stored/format-1/task.toml
          bench run --task "$task" --head blend --folds 2 --out results/smoke
          bench predict results/smoke/blend --task "$task" --out results/new.tif
          bench predict tests/stored/format-2/results/blend+conformal --task "$task" --out results/stored.tif
