#!/usr/bin/env bash
# Style, types, import layers and import cycles, with the tools on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

ruff check
ruff format --check
mypy
lint-imports
python ci/import_cycles.py gpufake gpufake_kernels
