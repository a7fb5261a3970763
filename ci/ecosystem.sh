#!/usr/bin/env bash
# Runs outside projects' GPU tests and programs. Arguments go to ecosystem/run.py; try --help.
set -euo pipefail
cd "$(dirname "$0")/.."
source ci/environment.sh
unset PYTHONDONTWRITEBYTECODE

enter_cuda_environment
pytorch_base=$VIRTUAL_ENV
enter_test_environment
exec python ecosystem/run.py --home "${VIRTUAL_ENV/.venv-test/.venv-ecosystem}" \
    --cupy-base "$VIRTUAL_ENV" --pytorch-base "$pytorch_base" "$@"
