"""Libraries that take CuPy arrays, run as a user would run them. NumPy gives the right values."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.command_line import run_source

from gpufake.cupy import ndarray

ARRAY_API = """
    import array_api_compat, cupy, numpy

    def clusters(points, start):
        xp = array_api_compat.array_namespace(points, start)
        scaled = (points - xp.mean(points, axis=0)) / xp.std(points, axis=0, correction=1)
        spread = xp.linalg.svdvals(scaled)
        centres = xp.take(scaled, start, axis=0)
        numbers = xp.arange(start.shape[0], device=array_api_compat.device(points))
        for _ in range(3):
            distances = xp.linalg.vector_norm(scaled[:, None] - centres, axis=-1)
            labels = xp.argmin(distances, axis=1)
            members = xp.astype(labels[:, None] == numbers, points.dtype)
            sizes = xp.clip(xp.sum(members, axis=0), min=1)
            centres = xp.matrix_transpose(members) @ scaled / sizes[:, None]
        counts = xp.sort(xp.unique_counts(labels).counts, descending=True)
        fit = xp.linalg.solve(scaled.mT @ scaled, xp.vecdot(scaled.mT, scaled[:, 0] ** 2))
        return spread, centres, xp.cumulative_sum(counts, include_initial=True), fit

    inputs = numpy.random.default_rng(0).normal(size=(5000, 4)), numpy.array([3, 50, 700])
    results = clusters(*map(cupy.asarray, inputs))
    for ours, expected in zip(results, clusters(*inputs), strict=True):
        assert array_api_compat.is_cupy_array(ours)
        numpy.testing.assert_allclose(array_api_compat.to_device(ours, "cpu"), expected)
    print("agreed")
"""

DASK = """
    import cupy, dask, dask.array as da, numpy

    def results(values):
        x = da.from_array(values, chunks=(100, 60), asarray=False)
        smooth = x.map_overlap(lambda b: b + numpy.roll(b, 1, 0), depth=1, boundary="periodic")
        return [
            x.T @ x, x.std(axis=0), x.argmax(axis=0), x.cumsum(0), x[x > 2], x.topk(2), smooth,
            x.rechunk((50, 120)).reshape(-1)[::7], da.einsum("ij,ij", x, x),
        ]

    host = numpy.random.default_rng(0).normal(size=(300, 120))
    expected = dask.compute(*results(host), scheduler="synchronous")
    for scheduler in ("synchronous", "threads"):
        found = dask.compute(*results(cupy.asarray(host)), scheduler=scheduler, num_workers=4)
        for ours, theirs in zip(found, expected, strict=True):
            numpy.testing.assert_allclose(ours.get(), theirs)
    x = cupy.arange(6.0)
    da.utils.assert_eq(da.from_array(x, 3).sum(), x.sum())
    da.utils.assert_eq(da.from_array(x, 3) + 1, x + 1)
    assert da.unique(da.from_array(x // 2, 3)).compute().tolist() == [0, 1, 2]
    with dask.config.set({"array.backend": "cupy"}):
        total = da.ones((40, 40), chunks=10).sum().compute()
        draws = da.random.default_rng(0).standard_normal(4000, chunks=1000).compute()
    assert isinstance(total, cupy.ndarray) and total == 1600
    assert 0.9 < draws.std() < 1.1 and cupy.unique(draws).size == 4000
    print("agreed")
"""


@pytest.mark.parametrize(
    ("library", "source"),
    [("array_api_compat", ARRAY_API), ("dask", DASK)],
    ids=["array API", "Dask"],
)
def test_values_are_numpys_and_nothing_races(tmp_path, library, source):
    if find_spec(library) is None:  # Importing it here would bring the real CuPy in.
        pytest.skip(f"needs {library}")
    done = run_source(tmp_path, source, "--values", "real")
    assert (done.out, done.code) == ("agreed\n", 0), done.err


@pytest.mark.parametrize("library", ["array_api_compat", "dask", "pandas", "scipy"])
def test_no_library_probes_for_a_private_name_of_our_arrays(library):
    if (spec := find_spec(library)) is None:
        pytest.skip(f"needs {library}")
    ours = "|".join(name for name in dir(ndarray) if re.match("_[a-z]", name))
    probe = re.compile(rf"""attr\([^,\n]+, ["']({ours})["']""".encode())
    files = (each for each in Path(spec.origin).parent.rglob("*.py") if "tests" not in each.parts)
    assert {name for each in files for name in probe.findall(each.read_bytes())} == set()
