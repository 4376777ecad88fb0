# Each target installs what it needs, in an environment under .venvs.
PYTHON ?= python3
# Packages are installed uncompiled, and the tests start many interpreters.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := -m pytest -q -n auto --dist worksteal --no-skips

# CuPy for CUDA 12 runs on later drivers too.
extras-demo := cpu,demo$(shell command -v nvidia-smi >/dev/null && echo ,cuda12)
extras-test := cpu,demo,bench,test
extras-cuda12 := cuda12,test-cuda12
extras-lint := lint
extras-wheel := cpu,cuda12,dask,onnx

.PHONY: demo test test-slow test-cuda12 lint bench wheel-check resolve-check

demo: .venvs/demo/installed
	.venvs/demo/bin/python examples/demo.py $(if $(IMAGE),"$(IMAGE)")

test: .venvs/test/installed
	.venvs/test/bin/python $(PYTEST) -m "not slow"

test-slow: .venvs/test/installed
	.venvs/test/bin/python $(PYTEST) -m slow

test-cuda12: .venvs/cuda12/installed
	.venvs/cuda12/bin/python $(PYTEST) -k "not (subclass or benchmark_layers or without_a_warning)" \
	  tests/engine/cuda/test_nvrtc.py tests/engine/cuda/test_mocked_driver.py tests/engine/test_known_values.py \
	  tests/adapters/test_torch.py tests/torch/test_layer.py tests/torch/test_replace_pools.py

lint: .venvs/lint/installed
	.venvs/lint/bin/ruff check .
	.venvs/lint/bin/ruff format --check .
	.venvs/lint/bin/mypy src

bench: .venvs/test/installed
	.venvs/test/bin/python -m benchmarks.run $(or $(DEVICE),cpu)

# Installs the wheel outside the checkout, with NumPy alone and then with the extras, and runs `ndpool check`.
wheel-check:
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	cp -r pyproject.toml README.md kernels src "$$away"; cd "$$away"; $(PYTHON) -m venv env; \
	env/bin/pip wheel --quiet --no-deps .; rm -r kernels src build; \
	for extras in "" "[$(extras-wheel)]"; do \
	  env/bin/pip install --quiet --no-compile "$$(echo *.whl)$$extras"; env/bin/ndpool check; \
	done

# Resolves against the public builds, whatever this machine's pip would pick: $(call resolve,PLATFORM,EXTRAS...)
resolve = for extras in $(2); do echo "$(1): $$extras"; echo ".[$$extras]" | MACOSX_DEPLOYMENT_TARGET=14.0 \
	.venvs/lint/bin/uv pip compile --quiet --python-platform $(1) - >/dev/null || exit; done
anywhere := cpu,demo cpu,torch,dask,xarray,onnx $(extras-test) $(extras-lint)
with-cuda := cpu,demo,cuda12 $(extras-wheel) cuda12,torch cuda13,torch

resolve-check: .venvs/lint/installed
	@$(call resolve,x86_64-manylinux_2_28,$(anywhere) $(with-cuda) $(extras-cuda12))
	@$(call resolve,aarch64-manylinux_2_35,$(anywhere) $(with-cuda))
	@$(call resolve,x86_64-pc-windows-msvc,$(anywhere) $(with-cuda))
	@$(call resolve,aarch64-apple-darwin,$(anywhere))

.venvs/%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[$(extras-$*)]"
	touch $@
