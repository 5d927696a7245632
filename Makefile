# Every target does its own set-up: Python 3.11+ and make are all that a machine needs.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: help demo generate format check test test-unit test-integration test-real-engine test-engines test-e2e clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-18s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: $(READY) ## Serve a real model in the sandbox, with no GPU, Docker or root (ARGS=--once to exit afterwards)
	$(BIN)/tandem demo $(ARGS)

generate: $(READY) ## Rewrite the CRDs, the chart's generated files and the API reference
	$(BIN)/python hack/generate.py

format: $(READY) ## Format the code
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

check: $(READY) ## Lint, check types and layers, and check that generated files are current
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python hack/generate.py --check

test: $(READY) ## Run the unit, integration and real-engine tests, except those marked slow
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder tests/integration tests/unit $(ARGS)
	$(BIN)/pytest -m "not slow" tests/real_engine $(ARGS)

test-unit: $(READY) ## Run the tests that need no cluster
	$(BIN)/pytest tests/unit $(ARGS)

test-integration: $(READY) ## Run the tests on the sandbox: a real API server and real Dynamo
	$(BIN)/pytest tests/integration $(ARGS)

test-real-engine: $(READY) ## Run the tests that serve a model with real vLLM and NIXL, on the CPU
	$(BIN)/pytest tests/real_engine $(ARGS)

test-engines: $(READY) ## Feed rendered command lines to vLLM's and SGLang's own parsers
	$(BIN)/pytest tests/engines $(ARGS)

test-e2e: $(READY) ## Install the chart on two real kubelets and serve through it (needs root)
	$(BIN)/python -m tests.e2e $(ARGS)

clean: ## Remove the virtual environment and build output
	rm -rf .venv dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache
