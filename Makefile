# Each target creates .venv and installs what it needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench wheel-check

demo: .venv/installed-demo
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$(IMAGE)")

test: .venv/installed-test
	$(BIN)/python -m pytest -q -n auto --dist worksteal --no-skips

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src

bench: .venv/installed-test
	$(BIN)/python -m benchmarks.run $(or $(DEVICE),cpu)

# Installs the wheel outside the checkout, with NumPy alone and then with the extras, and runs `ndpool check`.
wheel-check:
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	cp -r pyproject.toml README.md kernels src "$$away"; cd "$$away"; $(PYTHON) -m venv env; \
	env/bin/pip wheel --quiet --no-deps .; rm -r kernels src build; \
	for extras in "" "[cpu,cuda12,dask,onnx]"; do \
	  env/bin/pip install --quiet --no-compile "$$(echo *.whl)$$extras"; env/bin/ndpool check; \
	done

# CuPy for CUDA 12 runs on later drivers too, and compiles kernels with no GPU at all.
extras-demo := cpu,demo$(shell command -v nvidia-smi >/dev/null && echo ,cuda12)
extras-test := cpu,demo,bench,test,cuda12
extras-lint := lint

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$(extras-$*)]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
