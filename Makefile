PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-thorough test-exhaustive test-pythons test-floors test-install test-paddle test-onnx test-browser bench docs values index signatures

# Each stamp stands for one set of extras, installed in .venv.
.venv/stamp-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
.PRECIOUS: .venv/stamp-%

demo: .venv/stamp-test
	$(BIN)/irtool audit examples/miswired.ir; test $$? = 1  # its gradient is wrong, and that is found
	$(BIN)/irtool opt examples/dynamic_multiply.ir --pass=vjp,decompose,check-unused-inputs
	$(BIN)/irtool run examples/relu_hazard.ir --pass='vjp{seed=ones},vjp{of=x@GRAD seed=ones}' --input x='[-2, 1, 3]'
	$(BIN)/irtool gradcheck examples/matmul_chain.ir --order 2

test: .venv/stamp-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto

test-thorough: .venv/stamp-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto -m thorough

test-exhaustive: .venv/stamp-dev .venv/stamp-paddle
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto -m exhaustive

lint: .venv/stamp-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-cache
	$(BIN)/python -m irtool.tools.indexing --check

test-pythons:
	.ci/pythons

test-floors:
	PYTHON=$(PYTHON) .ci/floors

test-install: .venv/stamp-dev
	$(BIN)/pytest -q -m install

test-paddle: .venv/stamp-dev .venv/stamp-paddle
	$(BIN)/pytest -q -n auto --dist loadfile -m "paddle and not exhaustive"

test-onnx: .venv/stamp-dev .venv/stamp-onnx
	$(BIN)/pytest -q -n auto -m onnx

test-browser: .venv/stamp-dev
	$(BIN)/pytest -q -m browser

bench: .venv/stamp-bench
	$(BIN)/python -m benchmarks

docs: .venv/stamp-dev
	$(BIN)/pytest -q tests/test_docs.py tests/dialects/paddle/test_known_faults.py -k "op_table or page" --update-goldens

values: .venv/stamp-dev .venv/stamp-paddle
	$(BIN)/pytest -q -m paddle tests/tools/backends/paddle/test_paddle.py -k recorded_values --update-goldens

index: .venv/stamp-dev
	$(BIN)/python -m irtool.tools.indexing

signatures: .venv/stamp-paddle
	$(BIN)/python scripts/paddle_signatures.py
