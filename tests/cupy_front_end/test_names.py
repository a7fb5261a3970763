import importlib
import inspect
import json
import operator
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from support.oracle import null_device

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _missing
from gpufake.cupy import _missing_table as table

HOOKED_PROGRAM = """
import importlib.util, pickle, sys
from gpufake.cupy._imports import install_import_hook
import gpufake.cupy
install_import_hook()
assert importlib.util.find_spec("cupy") and "cupy" not in sys.modules
import cupy, cupy.cuda.memory, cupyx.scipy.sparse, cupy_backends.cuda.api.runtime as runtime
from cupy.cuda.stream import Stream
from cupy._core.core import ndarray
from cupy.typing import NDArray
from cupyx.scipy.ndimage import gaussian_filter
from cupy import *
assert cupy is gpufake.cupy and cupy.__name__ == "cupy" and ndarray is cupy.ndarray
assert runtime is cupy.cuda.runtime and Stream is cupy.cuda.Stream and NDArray[float32]
assert callable(fuse) and cupyx.empty_pinned(2).shape == (2,)
assert pickle.loads(pickle.dumps(cupy.asarray([1, 2]))).tolist() == [1, 2]
assert pickle.loads(pickle.dumps(cupy.ndarray)) is cupy.ndarray
assert importlib.util.find_spec("cupy.typo") is None
for statement in ["import cupy.typo", "import cupy._routines", "from cupyx.scipy import typo"]:
    try:
        exec(statement)
    except ImportError:
        continue
    raise SystemExit(statement)
for name, module in list(sys.modules.items()):
    if name.startswith("cupy"):
        assert module.__spec__.name.startswith("gpufake.cupy"), name
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_the_import_hook_leads_to_our_modules():
    outcome = run_python("-c", HOOKED_PROGRAM)
    assert outcome.returncode == 0, outcome.stderr


def test_the_import_hook_refuses_to_follow_real_cupy():
    program = HOOKED_PROGRAM.replace("install_import_hook()", "sys.modules['cupy'] = sys\n$()")
    assert (
        "already imported" in run_python("-c", program.replace("$", "install_import_hook")).stderr
    )


def test_the_tables_match_the_wheel(tmp_path):
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    outcome = run_python("-m", "gpufake.validate.cupy_names", str(tmp_path))
    assert outcome.returncode == 0, outcome.stderr

    def read(folder, file):
        return json.loads(Path(folder, file).read_text())

    def public_names(by_kind):
        return {name for names in by_kind.values() for name in names.split() if name[0] != "_"}

    assert read(tmp_path, table.MEMBERS_FILE) == read(table.FOLDER, table.MEMBERS_FILE)
    fresh, committed = read(tmp_path, table.NAMES_FILE), read(table.FOLDER, table.NAMES_FILE)
    assert fresh.keys() == committed.keys()
    for module, by_kind in fresh.items():
        # Which modules load depends on the optional libraries that are installed.
        if by_kind and committed[module] and "._" not in module:
            assert public_names(by_kind) == public_names(committed[module]), module


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda: cp.cuda.cutensor.get_version(), "cupy.cuda.cutensor.get_version"),
        (lambda: cp._cupyx.linalg.sparse.lschol(None, None), "cupyx.linalg.sparse.lschol"),
        (lambda: cp.cuda.texture.SurfaceObject(None), "cupy.cuda.texture.SurfaceObject"),
        (lambda: cp.cuda.runtime.cudaLimitStackSize, "cupy.cuda.runtime.cudaLimitStackSize"),
        (lambda: cp.cuda.driver.linkCreate(), "cupy.cuda.driver.linkCreate"),
        (lambda: cp.cuda.Device().cublas_handle, "cupy.cuda.Device.cublas_handle"),
        (lambda: cp.ones(1)._index_32_bits, "cupy.ndarray._index_32_bits"),
        (lambda: cp.add._ops, "cupy.ufunc._ops"),
        (lambda: cp.random.RandomState()._rk_seed, "cupy.random.RandomState._rk_seed"),
    ],
)
def test_a_missing_name_is_unsupported(use, name):
    with gpufake.Machine(), pytest.raises(gpufake.UnsupportedError) as caught:
        use()
    assert caught.value.name == name


def test_only_real_names_exist():
    assert hasattr(cp, "fuse")
    assert not isinstance(1, cp.poly1d)
    assert issubclass(cp.cuda.compiler.CompileException, Exception)
    for owner in (cp, cp.cuda, cp.fft, cp.random, cp.ndarray, cp.cuda.Stream.null):
        assert not hasattr(owner, "typo")


INSTANCES = [
    lambda xp, sparse: xp.ones(1),
    lambda xp, sparse: xp.ones(1).flags,
    lambda xp, sparse: xp.ones(1).data,
    lambda xp, sparse: xp.ones(1).data.mem,
    lambda xp, sparse: xp.add,
    lambda xp, sparse: xp.fuse()(lambda x: x),
    lambda xp, sparse: xp.vectorize(lambda x: x),
    lambda xp, sparse: xp.cuda.Stream(),
    lambda xp, sparse: xp.cuda.Event(),
    lambda xp, sparse: xp.cuda.Device(),
    lambda xp, sparse: xp.cuda.MemoryPool(),
    lambda xp, sparse: xp.random.RandomState(),
    lambda xp, sparse: xp.random.default_rng(),
    lambda xp, sparse: xp.ElementwiseKernel("T x", "T y", "y = x"),
    lambda xp, sparse: xp.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0"),
    lambda xp, sparse: xp.RawKernel('extern "C" __global__ void k() {}', "k"),
    lambda xp, sparse: sparse.csr_matrix((2, 2)),
    lambda xp, sparse: sparse.coo_array((2, 2)),
]
#: Other libraries, such as Dask, NumPy, ctypes, pandas and IPython, look for these on any object.
PROTOCOLS = """
    _meta _mask _data _fill_value _baseclass _optinfo _fields _asdict _as_parameter_ _type_ _typ
    _values _name _repr_html_ _repr_pretty_ _repr_inline_ _sympy_ _numba_type_ _typo
"""


@pytest.mark.parametrize("make", INSTANCES)
def test_objects_have_cupys_members_and_no_protocol_besides(make):
    cupy, _ = null_device()
    real = make(cupy, importlib.import_module("cupyx.scipy.sparse"))
    with gpufake.Machine():
        ours = make(cp, _missing.own_module("cupyx.scipy.sparse"))

        def has(owner, name):
            try:
                return hasattr(owner, name)
            except (gpufake.UnsupportedError, NotImplementedError, ValueError, StopIteration):
                return True

        # The real objects are not asked for their values, which would compile or compute.
        theirs = {name for name in dir(real) if not name.startswith("__")}
        with warnings.catch_warnings(action="ignore"):
            assert {name for name in theirs if not has(ours, name)} == set()
        assert {name for name in PROTOCOLS.split() if has(ours, name)} <= theirs


def parameters(function):
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    plain = bool | int | float | str | tuple | type | None
    return [
        (p.name, p.kind.name, p.default if isinstance(p.default, plain) else "an object")
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        else p.kind.name
        for p in signature.parameters.values()
    ]


#: CuPy takes these functions' arguments through `*args` or `**kwargs`, and ours spell them out.
HIDDEN_SIGNATURES = {"einsum", "polyadd", "polymul", "polysub"}


@pytest.mark.parametrize(
    "path",
    [
        *["", "cuda", "cuda.nvtx", "linalg", "random", "ndarray", "cuda.Device"],
        *["cuda.Stream", "cuda.Event", "cuda.MemoryPool", "cuda.MemoryPointer"],
        *["random.RandomState", "random.Generator"],
    ],
)
def test_signatures_equal_cupys(path):
    """`cuda.runtime` is left out, because the null device replaces its functions."""
    cupy, _ = null_device()
    ours, real = (operator.attrgetter(path)(xp) if path else xp for xp in (cp, cupy))
    differences = []
    for name in dir(ours):
        function = None if name[0] == "_" else getattr(ours, name)
        if inspect.isfunction(function) and name not in HIDDEN_SIGNATURES:
            theirs = getattr(real, name, None)
            expected = parameters(theirs) if inspect.isroutine(theirs) else None
            if expected is not None and parameters(function) != expected:
                differences.append(f"{name}: {parameters(function)}, but CuPy has {expected}")
    assert not differences, "\n".join(differences)
