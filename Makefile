# Each target sets up its own environment. PYTHON=python3.12 chooses the interpreter.
PYTHON ?= python3
export PYTHON

.PHONY: demo test test-pythons clean

demo:
	@ci/demo.sh

test:
	@ci/test.sh

test-pythons:
	@ci/test_pythons.sh

clean:
	rm -rf .venv-demo-* .venv-test-* build dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache
