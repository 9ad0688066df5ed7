# Each target sets up .venv first. PYTHON=/path/to/python chooses the interpreter for it.
BIN := $(CURDIR)/.venv/bin
# Two test workers fill two cores, so BLAS must not start threads of its own.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 VECLIB_MAXIMUM_THREADS=1
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint bench

demo:
	@scripts/setup
	@.venv/bin/bayes-ladder demo

test:
	@scripts/setup test
	$(ONE_THREAD) .venv/bin/python -m pytest -n 2 --dist loadfile $(ARGS)

lint:
	@scripts/setup test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench:
	@scripts/setup test
	benchmarks/run $(ARGS)
