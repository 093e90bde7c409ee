PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs test bench gpu-report clean

# On a GPU machine, add a CUDA extra once: .venv/bin/pip install -e ".[cuda12]"
demo: $(VENV)/has-plot
	$(BIN)/python examples/demo.py

docs: $(VENV)/has-docs
	$(BIN)/python -m docs.site.build

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(PYTEST_ARGS)

bench: $(VENV)/has-test $(VENV)/has-bench
	$(BIN)/python -m benchmarks.compare $(BENCH_ARGS)

# Installs nothing: PYTHON must already have CuPy and gpupca's dependencies.
gpu-report:
	$(PYTHON) -m benchmarks.gpu_report $(REPORT_ARGS)

clean:
	rm -rf .asv build demo-output dist gpu-report.md

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# has-NAME records that the extra NAME is installed.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
