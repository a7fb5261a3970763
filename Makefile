# Each target sets up its own environment. PYTHON=python3.12 chooses the interpreter.
PYTHON ?= python3
export PYTHON

.PHONY: demo test test-pythons ecosystem clean

demo:
	@ci/demo.sh

test:
	@ci/test.sh

test-pythons:
	@ci/test_pythons.sh

ecosystem:
	@ci/ecosystem.sh

clean:
	rm -rf .venv-demo-* .venv-test-* .venv-ecosystem-* build dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache
