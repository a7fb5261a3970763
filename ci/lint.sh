#!/usr/bin/env bash
# Style, types and import layers, with the tools on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

ruff check
ruff format --check
mypy
lint-imports
