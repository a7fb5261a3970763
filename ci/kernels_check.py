"""Compares small kernels' values with a GPU's, and their faults with compute-sanitizer's verdicts.

Usage: kernels_check.py [--rehearse] REPORT.json
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from both_sides import measured_on_both_sides

THREADS = 64
#: Each is the body of a kernel, and the relative error that it is allowed.
VALUES = {
    "integers": (
        "int k = x[i] * 1e6f; y[i] = __popc(k) + __mulhi(k, 77777) + k % 7 + (k >> 3);",
        0,
    ),
    "rounding": ("y[i] = fmaf(x[i], x[i], 1) / x[i] + __float2int_ru(x[i] * 9);", 0),
    "functions": ("y[i] = sinf(x[i]) * expf(x[i]) + (float)erf((double)x[i]);", 1e-6),
    "fast": ("y[i] = __expf(x[i]) + rsqrtf(fabsf(x[i]));", 1e-5),
    "halves": ("y[i] = __half2float(__hmul(__float2half(x[i]), __float2half(3.3f)));", 0),
    "warps": ("y[i] = __shfl_xor_sync(~0u, x[i], 5) + __popc(__ballot_sync(~0u, x[i] > 0));", 0),
    "tile": ("tile[i] = x[i]; __syncthreads(); y[i] = tile[63 - i];", 0),
    "atomics": ("y[i] = 0; __syncthreads(); atomicAdd(y + (x[i] > 0), 1.0f);", 0),
    # The hardware may round a weight to the other of two neighbouring steps.
    "texture": ("y[i] = 9 + tex1D<float>(texture, x[i] * 40 + 20);", 2e-3),
}
#: The body, compute-sanitizer's tool, and the kind of our finding.
FAULTS = {
    "overrun": ("y[i] = x[i + 1];", "memcheck", "out-of-bounds"),
    "misaligned": ("y[i] = *(const float*)((const char*)x + 1);", "memcheck", "out-of-bounds"),
    "race": ("tile[i] = x[i]; y[i] = tile[63 - i];", "racecheck", "kernel-race"),
    "divergence": (
        "if (i % 2) { tile[i] = x[i]; __syncthreads(); } else { y[i] = 2; __syncwarp(); }",
        "synccheck",
        "barrier-divergence",
    ),
    "unwritten": ("if (y[i] > x[i]) y[i] = 1;", "initcheck", "uninitialised"),
}
#: No tool may find a fault in it.
SOUND = "tile"
_FOUND_STATUS = 97


def launch(cupy: Any, names: list[str]) -> dict[str, list[float]]:
    from cupy.cuda import runtime, texture

    cupy.cuda.set_allocator(None)  # The sanitizer knows only the bounds of CUDA's allocations.
    source = "#include <cuda_fp16.h>\n" + "\n".join(
        f'extern "C" __global__ void {name}_case(const float* x, float* y, cudaTextureObject_t '
        f"texture) {{ __shared__ float tile[{THREADS}]; int i = threadIdx.x; {case[0]} }}"
        for name, case in (VALUES | FAULTS).items()
    )
    module = cupy.RawModule(code=source)
    x = cupy.array(np.random.default_rng(0).standard_normal(THREADS, np.float32))
    texels = texture.CUDAarray(
        texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat), THREADS
    )
    texels.copy_from(x)
    handle = texture.TextureObject(
        texture.ResourceDescriptor(runtime.cudaResourceTypeArray, texels),
        texture.TextureDescriptor([runtime.cudaAddressModeBorder], runtime.cudaFilterModeLinear),
    )
    results = {}
    for name in names:
        y = cupy.empty(THREADS, np.float32)
        module.get_function(f"{name}_case")((1,), (THREADS,), (x, y, handle))
        cupy.cuda.Device().synchronize()
        if name in VALUES:
            results[name] = y.tolist()
    return results


def our_verdicts() -> dict[str, list[str]]:
    import gpufake

    gpufake.install()
    import cupy

    verdicts = {}
    for name in (*FAULTS, SOUND):
        with gpufake.Machine(values="real") as machine:
            launch(cupy, [name])
        findings = machine.report().to_dict()["findings"]
        verdicts[name] = sorted({each["kind"] for each in findings if each["severity"] == "error"})
    return verdicts


def sanitizer_finds(sanitizer: str, tool: str, name: str) -> bool | None:
    """None if the program failed in some other way."""
    options = ["--tool", tool, "--error-exitcode", str(_FOUND_STATUS)]
    command = [sanitizer, *options, sys.executable, __file__, "--launch", name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # A fault may also end the program, whose own status then wins.
    if done.returncode == _FOUND_STATUS or f"{name}_case" in done.stdout:
        return True
    if done.returncode:
        print(done.stdout[-2000:], done.stderr[-2000:], sep="\n")
    return None if done.returncode else False


def check(is_rehearsal: bool) -> dict[str, Any]:
    sides = measured_on_both_sides([__file__, "--launch", *VALUES], is_rehearsal)
    problems = [
        f"{name}: the values differ from the GPU's"
        for name, theirs in sides.get("gpu", {}).items()
        if not np.allclose(sides["gpufake"][name], theirs, VALUES[name][1], VALUES[name][1])
    ]
    ours = our_verdicts()
    expected = {name: [kind] for name, (_, _, kind) in FAULTS.items()} | {SOUND: []}
    problems += [
        f"{name}: gpufake found {ours[name]}" for name in ours if ours[name] != expected[name]
    ]
    theirs = {}
    if sanitizer := None if is_rehearsal else shutil.which("compute-sanitizer"):
        runs = [(tool, name) for name, (_, tool, _) in FAULTS.items()]
        runs += sorted({(tool, SOUND) for tool, _ in runs})
        with ThreadPoolExecutor(4) as pool:
            verdicts = list(pool.map(lambda run: sanitizer_finds(sanitizer, *run), runs))
        for (tool, name), found in zip(runs, verdicts, strict=True):
            theirs[f"{tool} {name}"] = found
            if found != bool(ours[name]):
                problems.append(
                    f"{name}: gpufake found {ours[name]}, and {tool}'s verdict is {found}"
                )
    else:
        print("compute-sanitizer was not run, so no verdict was compared with it")
    return {"values": sides, "gpufake": ours, "compute-sanitizer": theirs, "problems": problems}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run only gpufake's side")
    parser.add_argument("--launch", nargs="+", help="only print these kernels' values")
    parser.add_argument("report", nargs="?", type=Path, default="kernels.json")
    options = parser.parse_args()
    if options.launch:
        import cupy

        print(json.dumps(launch(cupy, options.launch)))
        return 0
    report = check(options.rehearse)
    options.report.write_text(json.dumps(report) + "\n")
    print(*report["problems"] or ["no difference"], sep="\n")
    return 1 if report["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
