PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
SEEDS := 0 1 2
CANOPY_BENCH_TEST_DATA ?= ../shared/data
NICARAGUA_CREDIT := NASA GEDI L2A (Dubayah et al., LP DAAC) and modified Copernicus Sentinel data, by way of \
github.com/xizhurs/gedi-structure-prediction (MIT licence).

.PHONY: demo test lint benchmarks leaderboard baseline

demo: $(INSTALLED)
	$(BIN)/bench run --head quantile

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(INSTALLED)
	$(BIN)/pytest tests/benchmarks

leaderboard: $(INSTALLED)
	for seed in $(SEEDS); do $(BIN)/bench run --head all --seed $$seed --out results/seed$$seed --overwrite || exit; done
	$(BIN)/bench run --head all --task $(CANOPY_BENCH_TEST_DATA)/nicaragua/task.toml --folds 5 --overwrite
	$(BIN)/bench leaderboard $(SEEDS:%=results/seed%) results/nicaragua --paper \
		--metrics-only nicaragua --credit "nicaragua=$(NICARAGUA_CREDIT)"

baseline: demo
	$(BIN)/bench baseline results/demo --out .ci/baseline --only quantile --only quantile+shift \
		--only quantile+conformal --only quantile+shift+conformal --overwrite

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
