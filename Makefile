PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-node-python lint test-lab test-lab-full test-platforms benchmark benchmark-all try lab-root lab-down generated

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/nodetune plan --offline

test: $(READY)
	$(BIN)/pytest

# The tests of the code that runs on nodes, under NODE_PYTHON, with no controller library.
NODE_PYTHON ?= python3.9
test-node-python:
	$(NODE_PYTHON) -m venv .tools/node
	.tools/node/bin/pip install --quiet --disable-pip-version-check pytest hypothesis pyyaml
	.tools/node/bin/pytest -p no:cacheprovider $(addprefix tests/,model host features engine agent)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The lab needs root on Debian 12, to install QEMU and build the guest's disk.
test-lab: $(READY)
	$(BIN)/pytest tests/lab -m 'lab and not full' -v --durations=0

test-lab-full: $(READY)
	$(BIN)/pytest tests/lab -m lab -v --durations=0

# One life of a tuned node, on GUEST or on each guest of tests/lab/scripts/guests.sh.
test-platforms: $(READY)
	$(BIN)/pytest tests/lab/test_platforms.py -m lab -v $(if $(GUEST),-k '[$(GUEST)]')

benchmark: $(READY)
	$(BIN)/python -m tests.benchmarks.goals

# Every other figure in the docs.
benchmark-all: benchmark
	$(BIN)/python -m tests.benchmarks.agent_cost
	$(BIN)/python -m tests.benchmarks.api_writes
	$(BIN)/python -m tests.benchmarks.placement
	$(BIN)/python -m tests.benchmarks.nri --lab
	$(BIN)/python -m tests.benchmarks.status
	$(BIN)/python -m tests.benchmarks.following --idle 300 --trials 2
	$(BIN)/python -m tests.benchmarks.following --lab 1 --trials 5
	$(BIN)/python -m tests.benchmarks.following --lab 2 --trials 5
	$(BIN)/python -m tests.benchmarks.fit
	$(BIN)/python -m tests.benchmarks.offline_fleet
	$(BIN)/python -m tests.benchmarks.saved_plan
	$(BIN)/python -m tests.benchmarks.colocation
	$(BIN)/python -m tests.benchmarks.kernel_noise

try: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" tests/lab/scripts/try.sh

lab-root:
	tests/lab/scripts/build-root.sh

lab-down:
	tests/lab/scripts/down.sh

# Files made from the code. A test fails when one is out of date.
generated: $(READY)
	$(BIN)/python -m tests.generated
