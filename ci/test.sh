#!/usr/bin/env bash
# Every check, on one Python. Arguments go to pytest, and leave out the run on the CUDA wheel.
set -euo pipefail
cd "$(dirname "$0")/.."
source ci/environment.sh
# The tests start hundreds of processes, each of which would otherwise compile gpufake anew.
unset PYTHONDONTWRITEBYTECODE
# There is a worker for each core, and the idle threads of BLAS and OpenMP spin.
export OMP_NUM_THREADS=1

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# What runs on PyTorch's newest CUDA wheel. All of it runs on the older CPU wheel too, except the
# slow tests of whole programs.
pytorch_tests=(
    tests/torch_front_end tests/tracing/pytorch tests/kernels/test_torch_shim.py
    tests/validate/test_pytorch*.py
)
slow_tests=(
    tests/torch_front_end/test_{compiled_values,dry_runs,jobs,kernel_times,no_weights}.py
    tests/torch_front_end/test_{old_checkpoints,programs}.py
)

run_tests() { pytest --quiet --numprocesses 2 --dist worksteal "$@"; }

# An install takes one core, so this one runs beside the other.
if (($# == 0)); then
    enter_cuda_environment >"$scratch/install.log" 2>&1 &
    install=$!
fi
enter_test_environment

# So does each of these, so the lint runs beside the other two.
ci/lint.sh >"$scratch/lint.log" 2>&1 &
lint=$!
status=0
ci/check_install.sh && PYTHON=python ci/gpu --rehearse "$scratch/rehearsal" || status=$?
wait "$lint" || status=$?
cat "$scratch/lint.log"
if (($# == 0)); then
    wait "$install" || { status=$? && cat "$scratch/install.log" >&2; }
fi
((status == 0)) || exit "$status"

if (($# > 0)); then
    run_tests "$@"
    exit
fi
run_tests "${slow_tests[@]/#/--ignore=}" || status=$?
enter_cuda_environment
run_tests "${pytorch_tests[@]}" || status=$?
ci/ecosystem.sh --quick || status=$?
exit "$status"
