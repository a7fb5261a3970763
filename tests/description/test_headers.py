"""Headers are compared with what NumPy and safetensors themselves load."""

import io
import json
import random
import zipfile

import numpy as np
import pytest

from gpufake.description import headers
from gpufake.description.headers import HeaderError, read_npy, read_npz, read_safetensors

ARRAYS = {
    "matrix": np.zeros((3, 4), "f4"),
    "fortran": np.zeros((3, 4, 2), "i2", order="F"),
    "scalar": np.zeros((), "c16"),
    "empty": np.zeros((0, 5), "?"),
    "big endian": np.zeros(3, ">u4"),
    "text": np.zeros(2, "U7"),
    "dates": np.zeros(2, "M8[ms]"),
    "padded": np.zeros(2, np.dtype([("a", "u1"), ("b", "f8", (2,))], align=True)),
}


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz_bytes(save=np.savez):
    file = io.BytesIO()
    save(file, **ARRAYS)
    return file.getvalue()


def npy_with(header):
    return b"\x93NUMPY\x02\x00" + len(header).to_bytes(4, "little") + header.encode()


def safetensors_with(entries, data_bytes=0):
    text = json.dumps(entries).encode()
    return len(text).to_bytes(8, "little") + text + bytes(data_bytes)


def entry(dtype="F32", shape=(2,), span=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": span}


def zip_of(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def assert_describes(header, array):
    assert (header.shape, header.dtype, header.nbytes) == (array.shape, array.dtype, array.nbytes)
    assert header.fortran_order == (not array.flags.c_contiguous)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy(version):
    for array in ARRAYS.values():
        assert_describes(read_npy(io.BytesIO(npy_bytes(array, version))), array)


def test_field_names_outside_latin_1():
    array = np.zeros(2, [("温度", "f4"), ("é\\", "i1")])
    assert_describes(read_npy(io.BytesIO(npy_bytes(array, (3, 0)))), array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    found = read_npz(io.BytesIO(npz_bytes(save)))
    assert list(found) == list(ARRAYS)
    for name, array in ARRAYS.items():
        assert_describes(found[name], array)


@pytest.mark.parametrize("code", ["F6_E2M3", "F6_E3M2"])
def test_six_bit_tensors_are_their_bytes(code):
    def read(shape, nbytes):
        content = safetensors_with({"w": entry(code, shape, (0, nbytes))}, nbytes)
        return read_safetensors(io.BytesIO(content))["w"]

    assert read((2, 8), 12)[:2] == ((2, 6), "uint8")
    assert read((4, 3), 9).shape == (9,)
    with pytest.raises(headers.HeaderError, match="whole bytes"):
        read((), 1)


def test_safetensors():
    torch = pytest.importorskip("torch")
    library = pytest.importorskip("safetensors.torch")
    tensors = {
        name: torch.empty(2, 3, dtype=getattr(torch, name))
        for name, _ in headers._SAFETENSORS_TYPES.values()
    }
    tensors |= {"scalar": torch.zeros(()), "empty": torch.zeros(0, 3)}
    found = read_safetensors(io.BytesIO(library.save(tensors, {"format": "pt"})))
    assert {name: (h.shape, f"torch.{h.dtype}", h.nbytes) for name, h in found.items()} == {
        name: (t.shape, str(t.dtype), t.nbytes) for name, t in tensors.items()
    }


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (read_npy, npy_bytes(np.zeros(2**18))),
        (read_npz, zip_of({"a.npy": npy_bytes(np.zeros(2**18))})),
        (read_safetensors, safetensors_with({"a": entry("U8", [2**21], [0, 2**21])}, 2**21)),
    ],
    ids=["npy", "npz", "safetensors"],
)
def test_data_is_not_read(read, data):
    sizes = []

    class Counting(io.BytesIO):
        def read(self, *count):
            sizes.append(len(taken := super().read(*count)))
            return taken

    assert headers.reader_for(data[:16], "no suffix") is read
    read(Counting(data))
    assert 0 < sum(sizes) < 2**14


REFUSALS = [
    (read_npy, b"", "not a .npy file"),
    (read_npy, b"\x93NUMPY\x09\x00", "version 9.0"),
    (read_npy, npy_bytes(np.zeros(4))[:40], "ends inside its header"),
    (read_npy, npy_bytes(np.zeros(4))[:-1], "promises 32 bytes of data, and 31 follow"),
    (read_npy, b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "the limit is 262,144"),
    (read_npy, npy_with("(" * 5000), "bad header"),
    (read_npy, npy_with("{'descr':'x9','fortran_order':False,'shape':()}"), "x9"),
    (read_npy, npy_with("{'descr':'f4','fortran_order':False,'shape':(-1,)}"), r"not \[-1\]"),
    (read_npz, npz_bytes()[:-30], "not a whole .npz archive"),
    (read_npz, zip_of({"notes.txt": b"hello"}), 'member "notes.txt": not a .npy'),
    (read_npz, zip_of({"model/data.pkl": b""}), "PyTorch checkpoint"),
    (read_safetensors, b"version https://git-lfs", "not a .safetensors file"),
    (read_safetensors, safetensors_with([]), "header: expected `object`"),
    (read_safetensors, safetensors_with({"w": 1}), 'tensor "w": expected `object`'),
    (read_safetensors, safetensors_with({"w": entry("F7")}), '"w": unknown dtype "F7"'),
    (read_safetensors, safetensors_with({"w": entry(span=[0, 9])}), "span its 8 bytes"),
    (read_safetensors, safetensors_with({"w": entry(), "v": entry()}, 16), "gaps nor overlaps"),
    (read_safetensors, safetensors_with({"w": entry()}, 7), "cut short"),
]


@pytest.mark.parametrize(("read", "data", "message"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_refusals(read, data, message):
    with pytest.raises(HeaderError, match=message):
        read(io.BytesIO(data))


def test_damage_gives_no_other_exception():
    rng = random.Random(0)
    samples = [
        (read_npy, npy_bytes(ARRAYS["padded"])),
        (read_npz, npz_bytes(np.savez_compressed)),
        (read_safetensors, safetensors_with({"w": entry()}, 8)),
    ]
    for read, data in samples:
        refused = 0
        for _ in range(400):
            damaged = bytearray(data)
            damaged[rng.randrange(len(data))] = rng.randrange(256)
            try:
                read(io.BytesIO(damaged))
            except HeaderError:
                refused += 1
        assert refused > 100
