"""Compare a call on the modelled `cuda` device with the same call on PyTorch's CPU."""

import warnings

import torch

LAYOUTS = {
    "contiguous": lambda make: make(2, 3, 4, 5),
    "channels last": lambda make: make(2, 4, 5, 3).permute(0, 3, 1, 2),
    "reversed": lambda make: make(5, 4, 3, 2).permute(3, 2, 1, 0),
    "gaps": lambda make: make(2, 4, 3, 10).transpose(1, 2)[..., ::2],
    "expanded": lambda make: make(2, 1, 4, 5).expand(2, 3, 4, 5),
    "unit axes": lambda make: make(2, 1, 1, 3).permute(0, 3, 1, 2),
    "row": lambda make: make(5),
    "no axes": lambda make: make(),
    "empty": lambda make: make(5, 4, 3, 0).permute(3, 2, 1, 0),
}


def tensor(device, layout="contiguous", dtype=torch.float32):
    return LAYOUTS[layout](lambda *shape: torch.ones(shape, dtype=dtype, device=device))


def _describe(value):
    if isinstance(value, tuple | list):
        return [_describe(each) for each in value]
    if isinstance(value, torch.Tensor):
        return tuple(value.shape), value.stride() if value.numel() else None, value.dtype
    return value


def outcome(call, device):
    """The layouts that `call(device)` returns, or the kind of error that it raises."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _describe(call(device))
    except (RuntimeError, IndexError, ValueError) as error:
        return RuntimeError if isinstance(error, RuntimeError) else type(error)


def differences(function, cases):
    """Each case lists a (layout, dtype) for every tensor that `function` takes."""
    found = []
    for case in cases:

        def call(device, case=case):
            return function(*(tensor(device, *each) for each in case))

        if (ours := outcome(call, "cuda")) != (theirs := outcome(call, "cpu")):
            found.append((case, ours, theirs))
    return found


def temporary_bytes(call):
    """How far the peak of allocated memory lies above what the call leaves allocated."""
    torch.cuda.reset_peak_memory_stats()
    kept = call()
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del kept
    return extra
