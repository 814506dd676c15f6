PYTHON ?= python3
PORT ?= 8000
BIN := $(CURDIR)/.venv/bin
PIN := $(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 x86_64-apple-darwin aarch64-apple-darwin
export PATH := $(BIN):$(PATH):$(CURDIR)/.tools/bin
export EVENTS

.PHONY: help run test lint format docs lock benchmarks

help:  ## List these tasks
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/make \1|\2/p' Makefile | awk -F'|' '{printf "%-17s %s\n", $$1, $$2}'

run: .venv/run.done  ## Train on EVENTS=orders.csv and serve on PORT=8000; with no EVENTS, serve a synthetic shop
ifdef EVENTS
	$(BIN)/item2vec train "$$EVENTS"
	$(BIN)/item2vec serve --port $(PORT)
else
	$(BIN)/item2vec demo --port $(PORT)
endif

test: lint .venv/run.done .tools/done  ## Run every check; ITEM2VEC_DATA=DIRECTORY adds the tests on public data
	$(BIN)/pytest -n 2 --dist loadfile
	NUMBA_CPU_NAME=generic $(BIN)/pytest -n 2 tests/trainer/embeddings/test_kernels.py tests/trainer/knn/test_neighbours.py

lint: .venv/dev.done  ## ruff, mypy and the import directions
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports --no-cache

format: .venv/dev.done  ## Fix what ruff can
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/dev.done  ## Write the option and route references from the code
	$(BIN)/python docs/generate.py

# The first pass lifts the Macs' upper bounds, which would otherwise hold Linux back too. The second keeps its pins
# wherever it can.
lock: .venv/dev.done  ## Pin the newest versions that pyproject.toml allows, and check that they have wheels
	$(BIN)/pip install -q uv
	printf 'faiss-cpu\nnumba\n' | $(PIN) --all-extras --group dev -o requirements/dev.txt --upgrade --overrides -
	$(PIN) --all-extras --group dev -o requirements/dev.txt
	$(PIN) -c requirements/dev.txt -o requirements/run.txt
	for platform in $(PLATFORMS); do for python in 3.11 3.13; do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile -q requirements/run.txt --only-binary :all: \
			--python-platform $$platform --python-version $$python > /dev/null || exit; \
	done; done

benchmarks: .venv/dev.done  ## Measure everything in docs/benchmarks.md; needs ITEM2VEC_DATA, wrk and dict-gcide
	for name in quality ranker similar customers trending replay experiments kernel reading serving search patching events \
		models scale cluster; do $(BIN)/python -m benchmarks.$$name || exit; done

.venv/%.done: requirements/%.txt pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r $<
	$(BIN)/pip install -q --no-deps -e .
	@touch $@

.tools/done: tests/install_programs.py | .venv/dev.done
	$(BIN)/python $<
	@touch $@
