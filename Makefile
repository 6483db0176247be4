PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
SEEDS := 0 1 2
SITES := finland british-columbia neon nicaragua
# Five backbones a fold are affordable on the two smallest sites.
LANG_SITES := british-columbia nicaragua
TRANSFERS := neon-mlbs-to-osbs neon-osbs-to-mlbs
RUN := OMP_NUM_THREADS=1 $(BIN)/bench run --overwrite
GATED := quantile quantile+shift quantile+conformal quantile+shift+conformal
GPU := results/gpu
TABLE_5 := $(BIN)/bench profile --device cuda --backbone unet3d --head quantile --head point --seconds 1 --overwrite

.PHONY: demo test lint benchmarks leaderboard run-change baseline gpu-check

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

# These networks are small, so two runs on a thread each are faster than one run on two.
leaderboard: $(INSTALLED)
	$(MAKE) --jobs 2 $(SITES:%=run-site-%) $(SEEDS:%=run-seed-%) $(TRANSFERS:%=run-transfer-%) run-change
	$(BIN)/bench leaderboard $(SITES:%=results/%) $(SEEDS:%=results/seed%) $(TRANSFERS:%=results/%) \
		results/change --paper --metrics-only nicaragua

run-site-%:
	$(RUN) --task $* --folds 3 --head all
	$(if $(filter $*,$(LANG_SITES)),$(RUN) --task $* --folds 3 --head ensemble --train full --no-forest)

run-transfer-%:
	$(RUN) --task $* --head blend --head gaussian

run-change:
	$(RUN) --task change --head all

run-seed-%:
	$(RUN) --head all --seed $* --out results/seed$*

# From the runs of `make leaderboard`.
baseline: $(INSTALLED)
	$(BIN)/bench baseline $(SEEDS:%=results/seed%) --out .ci/baseline $(GATED:%=--only %) --overwrite

gpu-check: $(INSTALLED)
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('gpu-check needs a CUDA GPU, and torch finds none.')"
	$(BIN)/pytest tests/bench/neural/test_cuda.py
	$(BIN)/bench run --device cuda --head quantile --overwrite --out $(GPU)/demo
	$(TABLE_5) --precision float32 --out $(GPU)/float32
	$(TABLE_5) --precision auto --out $(GPU)/auto
	$(BIN)/bench leaderboard $(GPU)/demo $(GPU)/float32 $(GPU)/auto --paper --out $(GPU)/leaderboard
	@echo "Table 5 stands beside the paper's in $(GPU)/leaderboard/profiles/README.md."

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev,fetch]"
	touch $@
