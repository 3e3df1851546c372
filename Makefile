PYTHON ?= python3
BIN := .venv/bin
# Benchmarks make their repositories and clusters with the tests' helpers.
BENCH := PYTHONPATH=tests $(BIN)/python
TARGET_PYTHON ?= $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
GPU_TOOLS := hatchling editables jsonschema pytest
CUPTI := $(foreach part,cupti runtime crt,'nvidia-cuda-$(part)==13.*') \
	$(foreach part,cupti runtime nvcc,nvidia-cuda-$(part)-cu12)
OFFLINE := $(if $(wildcard wheelhouse),PIP_NO_INDEX=1 PIP_FIND_LINKS='$(CURDIR)/wheelhouse')

.PHONY: bytecode demo test test-full test-gpu wheelhouse lint schema bench

demo: bytecode
	$(BIN)/mxbisect --good 1.0.0 --bad 1.4.1 --workload symbolblock --builds wheels \
		--runner local --device cpu

# The tests start mxbisect hundreds of times, which is slow where Python may keep no bytecode.
bytecode: $(BIN)/mxbisect
	$(BIN)/python -m compileall -q bisector

test: .venv/dev bytecode
	$(BIN)/pytest -n 2 --dist worksteal

test-full: .venv/dev bytecode
	$(BIN)/pytest -n 2 --dist worksteal -m "not gpu"

# With no network, first run `make wheelhouse` on a machine that has one, and bring that folder.
test-gpu: .venv/gpu
	$(OFFLINE) $(BIN)/pytest -m gpu --durations 5 tests/gpu

# TARGET_PYTHON is that machine's version. MIRROR=no leaves out 2 GB of toolchains.
wheelhouse: $(BIN)/mxbisect
	rm -f $@/*.whl
	echo $(GPU_TOOLS) | tr ' ' '\n' | $(BIN)/uv pip compile --quiet --no-header --no-annotate \
		--python-version $(TARGET_PYTHON) pyproject.toml - > .venv/wheelhouse.txt
	$(BIN)/pip download --quiet --no-deps --only-binary :all: --python-version $(TARGET_PYTHON) \
		--dest $@ --requirement .venv/wheelhouse.txt
ifneq ($(MIRROR),no)
	$(BIN)/pip download --quiet --no-deps --dest $@ $(CUPTI)
	$(BIN)/python tools/mirror.py $@/conda-forge
endif

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

schema: $(BIN)/mxbisect
	$(BIN)/python tools/schema.py > bisector/report/report.schema.json

bench: $(BIN)/mxbisect
	$(BIN)/python benchmarks/search.py

bench-%: benchmarks/%_bench.py .venv/dev bytecode
	$(BENCH) $< $(CASES)

$(BIN)/mxbisect: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: $(BIN)/mxbisect
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $< $@

.venv/gpu: pyproject.toml
	$(PYTHON) -m venv .venv
	$(OFFLINE) $(BIN)/pip install --quiet --editable . $(GPU_TOOLS)
	touch $@
