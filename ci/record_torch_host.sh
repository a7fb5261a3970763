#!/usr/bin/env bash
# Compares the installed CUDA wheel of PyTorch with gpufake at six compute capabilities, and records
# the corpora that the tests replay. Arguments go to `gpufake validate`.
set -uo pipefail
cd "$(dirname "$0")/.."

# Each GPU has its own seed, so that together they cover more calls.
seed=0
for gpu in t4 a100-80 l4 h100 b200 rtx5090; do
    gpufake validate --against torch-host --gpu "$gpu" --seed $((++seed)) \
        --record "tests/corpora/torch-host-$gpu.jsonl.gz" "$@"
    status=$?
    ((status <= 1)) || exit "$status" # 1 only means that some calls differ.
done
