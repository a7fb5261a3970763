"""CuPy and PyTorch in one program, as CuPy's guide to interoperability shows them."""

from support.command_line import run_source

START = """
    import gc, cupy as cp, gpufake, torch
    machine = gpufake.current_machine()
"""
TO_TORCH = [
    "torch.from_dlpack(a)",
    "torch.utils.dlpack.from_dlpack(a.toDlpack())",
    "torch.as_tensor(a, device='cuda')",
]
TO_CUPY = [
    "cp.from_dlpack(t)",
    "cp.from_dlpack(torch.utils.dlpack.to_dlpack(t))",
    "cp.asarray(t)",
]


def test_memory_is_shared_and_outlives_its_first_owner(tmp_path):
    source = START
    for call in TO_TORCH:
        source += f"""
    whole = cp.arange(12.0).reshape(3, 4)
    a = whole[1:, ::2]
    t = {call}
    assert (t.data_ptr(), t.stride(), t.dtype) == (a.data.ptr, (4, 2), torch.float64)
    t += 100
    assert whole[1].tolist() == [104, 5, 106, 7] and torch.cuda.memory_allocated() == 0
    row = t[1]
    del whole, a, t
    gc.collect()
    assert cp.get_default_memory_pool().used_bytes() == 512 and row.tolist() == [108, 110]
    del row
    assert cp.get_default_memory_pool().used_bytes() == 0
    """
    for call in TO_CUPY:
        source += f"""
    whole = torch.arange(12, device="cuda").view(3, 4)
    t = whole[1:, ::2]
    a = {call}
    assert (a.data.ptr, a.strides, a.dtype) == (t.data_ptr(), (32, 16), "int64")
    a += 100
    assert whole[1].tolist() == [104, 5, 106, 7]
    del whole, t
    assert torch.cuda.memory_allocated() == 512
    assert torch.from_dlpack(a[1]).tolist() == [108, 110]
    del a
    assert torch.cuda.memory_allocated() == 0
    """
    source += """
    weight = torch.ones(16, device="cuda")
    for _ in range(3):  # Each time round, the first owner has gone.
        weight = torch.from_dlpack(cp.from_dlpack(weight))
        other = torch.zeros(16, device="cuda")
        assert (torch.cuda.memory_allocated(), weight.sum().item()) == (1024, 16)
    assert torch.from_dlpack(cp.empty((0, 3))).shape == (0, 3)
    assert torch.from_dlpack(cp.array(True)).item() is True
    assert cp.from_dlpack(torch.empty(0, 3, device="cuda")).shape == (0, 3)
    with cp.cuda.Device(1):
        assert torch.from_dlpack(cp.ones(2, "float16")).device.index == 1
    """
    done = run_source(tmp_path, source, "--gpus", "2")
    assert done.ending == ("ok", 0), done.err


def test_dlpack_orders_the_libraries_streams_and_a_bare_capsule_does_not(tmp_path):
    source = f"""{START}
    def races(work):
        before = sum(each.kind == "race" for each in machine.report().findings)
        kept = work()
        torch.cuda.synchronize()
        return sum(each.kind == "race" for each in machine.report().findings) - before

    ours, theirs = cp.cuda.Stream(non_blocking=True), torch.cuda.Stream()

    def ordered():
        with ours, torch.cuda.stream(theirs):
            t = torch.from_dlpack(a := cp.ones(10**6)) * 2
            return a, t, cp.from_dlpack(t) + 1

    def on_one_stream():
        borrowed = torch.cuda.ExternalStream(ours.ptr)
        assert borrowed.cuda_stream == ours.ptr
        with ours, torch.cuda.stream(borrowed):
            t = torch.from_dlpack((a := cp.ones(10**6)).toDlpack()) * 2
        with cp.cuda.ExternalStream(theirs.cuda_stream), torch.cuda.stream(theirs):
            u = torch.ones(10**6, device="cuda")
            return a, t, u, torch.from_dlpack(cp.asarray(u) + 1)

    def unordered():
        with ours, torch.cuda.stream(theirs):
            return torch.from_dlpack((a := cp.ones(10**6)).toDlpack()) * 2, a

    print(races(ordered), races(on_one_stream), races(unordered))
    """
    done = run_source(tmp_path, source)
    assert done.out == "0 0 1\n", done.err


def test_cupy_can_pool_memory_that_pytorch_allocates(tmp_path):
    source = f"""{START}
    def from_pytorch(size):
        tensor = torch.zeros(size, dtype=torch.uint8, device="cuda")
        return cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(tensor.data_ptr(), size, tensor), 0)

    pool = cp.cuda.MemoryPool(from_pytorch)
    cp.cuda.set_allocator(pool.malloc)
    cp.empty(4096, "uint8")
    first, second = cp.arange(4), cp.arange(5)
    assert (pool.used_bytes(), pool.total_bytes()) == (1024, 4096)
    assert torch.cuda.memory_allocated() == 4096 == machine.peak_bytes()
    for array in first, second:
        one, other = torch.from_dlpack(array), torch.from_dlpack(array)
        del one
        other += 10
        assert array[:4].tolist() == other[:4].tolist() == [10, 11, 12, 13]
    del first, second, array, other
    pool.free_all_blocks()
    assert pool.total_bytes() == torch.cuda.memory_allocated() == 0
    print("done")
    torch.as_tensor(cp.arange(4), device="cuda")
    """
    done = run_source(tmp_path, source)
    assert (done.out, done.ending) == ("done\n", ("unsupported", 3)), done.err
