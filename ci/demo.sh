#!/usr/bin/env bash
# Runs the examples, with neither a GPU nor CuPy.
set -euo pipefail
cd "$(dirname "$0")/.."
source ci/environment.sh
enter_environment demo .

# show STATUS ARGUMENT...: run gpufake, which must exit with that status.
show() {
    local expected=$1 status=0
    shift
    printf '\n$ gpufake %s\n' "$*"
    gpufake "$@" || status=$?
    [[ $status == "$expected" ]]
}

show 0 run examples/stencil.py
show 0 run examples/pipeline.py
show 0 run --gpus 2 examples/two_gpus.py
show 0 run examples/kmeans.py --points 20000000
printf '\nThe same program does not fit on a T4:\n'
show 1 run --gpu t4 examples/kmeans.py --points 20000000
