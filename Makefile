PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
UV := .venvs/uv/bin/uv
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.14
PYTEST := pytest -n auto --maxprocesses 4
SEEDS := 0 1 2
# Their pages show no imagery and no single label, since those are not ours to publish.
REAL := bonanza-creek british-columbia cauaxi finland neon nicaragua potsdam washington
# Fifteen backbones a fold are affordable on the smallest sites.
LANG_SITES := nicaragua washington
TRANSFERS := neon-mlbs-to-osbs neon-osbs-to-mlbs
RUN := $(BIN)/bench run --overwrite
REPEATS := $(RUN) --repeats 5
GATED := quantile quantile+shift quantile+conformal quantile+shift+conformal
GPU := results/gpu
# A GPU host has the torch that suits its driver, and often no network: so its own Python runs the clone as it is.
HAS_TORCH = $(shell $(PYTHON) -c "from importlib.util import find_spec; print('yes' if find_spec('torch') else '')")
GPU_PYTHON = PYTHONPATH="$(CURDIR)/bench:$(CURDIR)/evaluators:$(CURDIR)/heads:$$PYTHONPATH" $(if $(HAS_TORCH),$(PYTHON),$(BIN)/python)
GPU_BENCH = $(GPU_PYTHON) -m canopy_bench
TABLE_5 = $(GPU_BENCH) profile --device cuda --backbone unet3d --head quantile --head point --seconds 1 --overwrite

.PHONY: demo test test-newest test-oldest test-light pins lint benchmarks leaderboard run-change baseline gpu-check

demo: $(INSTALLED)
	$(BIN)/bench run --head quantile

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m "not slow"

test-newest: $(UV)
	$(UV) venv --clear --python $(NEWEST_PYTHON) .venvs/newest
	$(UV) pip install --python .venvs/newest --upgrade --editable ".[dev]"
	OMP_NUM_THREADS=1 .venvs/newest/bin/$(PYTEST)

# Only what a requirements file names is taken at its lowest, hence pyproject.toml beside the package itself.
test-oldest: $(UV)
	$(UV) venv --clear --python $(OLDEST_PYTHON) .venvs/oldest
	$(UV) pip install --python .venvs/oldest --resolution lowest-direct --all-extras --requirements pyproject.toml --editable .
	OMP_NUM_THREADS=1 .venvs/oldest/bin/$(PYTEST)

test-light:
	$(PYTHON) -m venv --clear .venvs/light
	.venvs/light/bin/pip install --quiet --constraint constraints.txt .
	.venvs/light/bin/python .ci/light_install.py

# One set of versions for every platform and Python. Pins that still fit stay; UPGRADE=--upgrade renews them all.
pins: $(UV)
	$(UV) pip compile pyproject.toml --all-extras --universal --python-version $(OLDEST_PYTHON) --fork-strategy fewest \
		--no-annotate --custom-compile-command "make pins" --output-file constraints.txt --quiet $(UPGRADE)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(INSTALLED)
	$(BIN)/pytest tests/benchmarks

# Run again after an interruption, it goes on from the finished repeats and the cache.
leaderboard: $(INSTALLED)
	$(REPEATS) --task real --head all --out results/real
	$(REPEATS) $(LANG_SITES:%=--task %) --head ensemble --train full --no-forest --out results/real
	$(REPEATS) --task neon --backbone frozen:vit_small_patch14_dinov2 --no-forest --out results/real/neon
	$(RUN) $(TRANSFERS:%=--task %) --head blend --head gaussian --out results/transfers
	$(MAKE) --jobs 2 $(SEEDS:%=run-seed-%) run-change
	$(BIN)/bench leaderboard results/real results/transfers $(SEEDS:%=results/seed%) results/change \
		--paper --overwrite $(REAL:%=--metrics-only %) $(TRANSFERS:%=--metrics-only %)

run-change:
	$(RUN) --task change --head all --jobs 1

run-seed-%:
	$(RUN) --head all --seed $* --jobs 1 --out results/seed$*

# From the runs of `make leaderboard`.
baseline: $(INSTALLED)
	$(BIN)/bench baseline $(SEEDS:%=results/seed%) --out .ci/baseline $(GATED:%=--only %) --overwrite

gpu-check:
	@$(if $(HAS_TORCH),true,$(MAKE) $(INSTALLED))
	@$(GPU_PYTHON) .ci/gpu_ready.py
	$(GPU_PYTHON) -m pytest tests/bench/neural/test_cuda.py
	$(GPU_BENCH) run --device cuda --head quantile --overwrite --out $(GPU)/demo
	$(TABLE_5) --precision float32 --out $(GPU)/float32
	$(TABLE_5) --precision auto --out $(GPU)/auto
	$(GPU_BENCH) leaderboard $(GPU)/demo $(GPU)/float32 $(GPU)/auto --paper --overwrite --out $(GPU)/leaderboard
	@echo "Table 5 stands beside the paper's in $(GPU)/leaderboard/profiles/README.md."

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

$(UV):
	$(PYTHON) -m venv .venvs/uv
	.venvs/uv/bin/pip install --quiet uv
