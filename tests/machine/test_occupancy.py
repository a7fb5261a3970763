"""The arithmetic of occupancy, against NVIDIA's own calculator, which is a header of CUDA's."""

import importlib.util
import random
import shutil
import subprocess
from pathlib import Path

import pytest

import gpufake
from gpufake.machine.kernels import occupancy

CALCULATOR = """
#include <cstdio>
#include "cuda_occupancy.h"
int main() {
  cudaOccDeviceProp p; cudaOccFuncAttributes f; cudaOccDeviceState s; cudaOccResult r;
  p.maxThreadsPerBlock = f.maxThreadsPerBlock = 1024;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.warpSize = 32; p.sharedMemPerBlock = 49152;
  f.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  size_t shared; int threads, grid, block;
  while (scanf("%d %d %d %d %zu %zu %d %d %zu %d %d", &p.computeMajor, &p.computeMinor, &p.numSms,
               &p.maxThreadsPerMultiprocessor, &p.sharedMemPerMultiprocessor,
               &p.sharedMemPerBlockOptin, &f.numRegs, &f.numBlockBarriers, &shared,
               &s.carveoutConfig, &threads) == 11) {
    p.reservedSharedMemPerBlock = p.computeMajor >= 8 ? 1024 : 0;
    f.maxDynamicSharedSizeBytes = p.sharedMemPerBlockOptin;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&r, &p, &f, &s, threads, shared)) return 1;
    if (cudaOccMaxPotentialOccupancyBlockSize(&grid, &block, &p, &f, &s, shared)) return 2;
    printf("%d %d %d\\n", r.activeBlocksPerMultiprocessor, grid, block);
  }
}
"""


@pytest.fixture(scope="module")
def calculator(tmp_path_factory):
    spec = importlib.util.find_spec("nvidia")
    folders = spec.submodule_search_locations if spec else []
    headers = [each for root in folders for each in Path(root).glob("*/include/cuda_occupancy.h")]
    if not headers or not shutil.which("c++"):
        pytest.skip("needs CUDA's headers and a C++ compiler")
    program = tmp_path_factory.mktemp("occupancy") / "calculator"
    command = ["c++", "-xc++", "-", f"-I{headers[0].parent}", "-o", program]
    subprocess.run(command, input=CALCULATOR, text=True, check=True)
    return program


@pytest.mark.parametrize(
    "name", ["p100", "v100", "t4", "a100-80", "a10g", "l4", "h100", "b200", "rtx5090"]
)
def test_it_equals_the_calculator(calculator, name):
    with gpufake.Machine(name) as machine:
        gpu = machine._runtime.gpus[0].profile
    draw, questions, ours = random.Random(name), [], []
    limits = (gpu.shared_memory_per_multiprocessor, gpu.shared_memory_per_block_optin)
    device = (*gpu.compute_capability, gpu.multiprocessors, gpu.max_threads_per_multiprocessor)
    for _ in range(200):
        needs = occupancy.Needs(
            registers=draw.choice([draw.randint(1, 40), draw.randint(1, 255)]),
            barriers=draw.choice([0, 1, draw.randint(2, 16)]),
            shared_bytes=draw.choice([0, draw.randint(1, 8000), draw.randint(1, limits[1])]),
            carveout=draw.choice([-1, draw.randint(0, 100)]),
        )
        threads = draw.choice([32, 64, 128, draw.randint(1, 1100)])
        questions.append(" ".join(map(str, (*device, *limits, *vars(needs).values(), threads))))
        blocks = occupancy.active_blocks(gpu, needs, threads)
        ours.append("{} {} {}".format(blocks, *occupancy.best_block(gpu, needs, 1024)))
    answers = subprocess.check_output([calculator], input="\n".join(questions), text=True)
    assert list(zip(questions, ours, strict=True)) == list(
        zip(questions, answers.splitlines(), strict=True)
    )
