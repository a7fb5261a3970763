"""Predicts the two profiled forward passes on an H100, and prints them beside the profiles.

    python -m benchmarks.times.passes DATA_FOLDER

Each is predicted twice: by replaying the profile's own operators, and by running the model in
today's transformers, whose operators differ a little. It needs PyTorch and transformers.
"""

from __future__ import annotations

import argparse
import gzip
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import gpufake
from gpufake.machine.profiles import GpuProfile
from gpufake.torch._import_hook import install_import_hook

QWEN, BERT = "h100_qwen_forward.jsonl.gz", "h100_bert_small_forward.jsonl.gz"
_TYPES = {"c10::BFloat16": "bfloat16", "float": "float32", "long int": "int64", "bool": "bool"}


class Traced(NamedTuple):
    """The calls of one operator with one set of arguments."""

    name: str
    #: The profile's record of the first.
    event: dict[str, Any]
    count: int
    #: Of the kernels of them all.
    seconds: float


def read_trace(path: Path) -> list[Traced]:
    calls, last_type = defaultdict(list), None
    with gzip.open(path, "rt") as lines:
        for event in map(json.loads, lines):
            if not event.get("kernels"):
                continue
            # A list's type is not recorded. It is that of the operator which made its first part.
            event["list_type"], last_type = last_type, event["types"][0]
            key = json.dumps([event[each] for each in ("op", "dims", "strides", "types")])
            calls[key].append(event)
    return [
        Traced(
            events[0]["op"].removeprefix("aten::"),
            events[0],
            len(events),
            sum(time for event in events for _, time in event["kernels"]) * 1e-6,
        )
        for events in calls.values()
    ]


def _torch() -> Any:
    install_import_hook()
    import torch

    return torch


def _arguments(event: dict[str, Any]) -> Iterator[Any]:
    torch = _torch()

    def tensor(shape: list[int], strides: list[int], kind: str) -> Any:
        dtype = getattr(torch, _TYPES[kind])
        return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")

    columns = (event[each] for each in ("dims", "strides", "types", "scalars"))
    for shape, strides, kind, text in zip(*columns, strict=True):
        if kind in _TYPES:
            yield tensor(shape, strides, kind)
        elif kind == "TensorList":
            yield [tensor(*each, event["list_type"]) for each in zip(shape, strides, strict=True)]
        elif kind == "double":  # A Python number, whose value is not recorded.
            yield 1.0
        elif text:
            yield json.loads(text.lower().removesuffix("."))


@contextmanager
def _flash_attention() -> Iterator[None]:
    """The PyTorch of the profiles preferred it to cuDNN's."""
    attention = _torch().nn.attention
    with attention.sdpa_kernel(attention.SDPBackend.FLASH_ATTENTION):
        yield


def replay(traced: Traced, gpu: str | GpuProfile = "h100") -> float:
    """The predicted device time of all its calls."""
    torch = _torch()
    with gpufake.Machine(gpu) as machine, _flash_attention():
        arguments = list(_arguments(traced.event))
        if traced.name == "_flash_attention_forward":
            qkv = (each.transpose(1, 2) for each in arguments[:3])
            torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=arguments[6])
        elif traced.name == "arange":
            torch.arange(*arguments[:3], device="cuda")
        elif traced.name in ("add", "add_"):
            getattr(torch.Tensor, traced.name)(*arguments[:2])
        elif traced.name == "addmm":
            torch.addmm(*arguments[:3])
        else:
            getattr(torch.ops.aten, traced.name)(*arguments)
    operations = machine.report().to_dict()["time"]["by_operation"]
    return traced.count * sum(float(each["seconds"]) for each in operations)


def qwen(transformers: Any) -> tuple[Any, tuple[int, int]]:
    """Qwen1.5-0.5B without its head, and the shape of its batch."""
    config = transformers.Qwen2Config(
        vocab_size=151936,
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=24,
        num_attention_heads=16,
        num_key_value_heads=16,
    )
    return transformers.AutoModel.from_config(config, dtype="bfloat16"), (16, 559)


def bert(transformers: Any) -> tuple[Any, tuple[int, int]]:
    config = transformers.BertConfig(
        hidden_size=512, intermediate_size=2048, num_hidden_layers=4, num_attention_heads=8
    )
    return transformers.AutoModelForMaskedLM.from_config(config, dtype="bfloat16"), (1, 141)


def run_model(build: Callable[[Any], tuple[Any, tuple[int, int]]]) -> dict[str, Any]:
    """The report of one forward pass, without the making of the model."""
    torch = _torch()
    import transformers

    with gpufake.Machine("h100") as machine, torch.no_grad(), _flash_attention():
        with torch.device("cuda"):
            model, shape = build(transformers)
            tokens = torch.ones(shape, dtype=torch.int64)
            mask = torch.ones(shape, dtype=torch.bool)
        torch.cuda.synchronize()
        machine._restart(keep_symbols=False)
        model.eval()(input_ids=tokens, attention_mask=mask)
    return machine.report().to_dict()


def by_operator(report: dict[str, Any]) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for each in report["time"]["by_operation"]:
        seconds[each["name"].removeprefix("aten::").partition(".")[0]] += each["seconds"]
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help=f"the folder that holds {QWEN}")
    folder = parser.parse_args().data
    for name, build in ((QWEN, qwen), (BERT, bert)):
        print(f"{name}\n{'calls':>6} {'µs each':>9} {'replayed':>9} {'error':>6}  operator")
        rows = [(each, replay(each)) for each in read_trace(folder / name)]
        for each, seconds in sorted(rows, key=lambda row: -row[0].seconds):
            times = " ".join(f"{time / each.count * 1e6:9.1f}" for time in (each.seconds, seconds))
            shapes = [shape for shape in each.event["dims"] if shape]
            print(
                f"{each.count:6} {times} {seconds / each.seconds - 1:+6.0%}  {each.name} {shapes}"
            )
        measured = sum(each.seconds for each, _ in rows)
        print(f"profile: {measured * 1e3:.3f} ms of kernels")
        print(
            f"replayed: {sum(seconds for _, seconds in rows) * 1e3:.3f} ms, with errors that add "
            f"up to {sum(abs(time - each.seconds) for each, time in rows) / measured:.1%} unsigned"
        )
        report = run_model(build)
        print(
            f"transformers: {report['devices'][0]['kernel_seconds'] * 1e3:.3f} ms of kernels in "
            f"{report['predicted_seconds'] * 1e3:.3f} ms, bound by the "
            + ("host" if report["time"]["host_bound"] else "GPU")
        )
        largest = by_operator(report).most_common(12)
        print("  " + ", ".join(f"{key} {time * 1e3:.3f}" for key, time in largest) + "\n")


if __name__ == "__main__":
    main()
