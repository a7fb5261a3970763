"""What a call does to the machine."""

from unittest import mock

import torch


def finding_kinds(machine):
    return {finding.kind for finding in machine.report().findings}


def waits(machine, call):
    runtime = machine._runtime
    with mock.patch.object(runtime, "synchronize", wraps=runtime.synchronize) as synchronize:
        call()
    return synchronize.call_count


def extra_bytes(call):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before
