"""Runs a sample of the rows of timm_times.csv.gz, and keeps the plans of their launches.

    python -m benchmarks.times.timm_steps DATA_FOLDER PLANS_FOLDER [--compiled]

Fits then price the plans again for each GPU and each set of constants. It needs timm.
"""

from __future__ import annotations

import argparse
import copy
import csv
import dataclasses
import gzip
import pickle
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from gpufake import Machine, install
from gpufake.machine.events import Launch
from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.machine.runtime import current
from gpufake.rules.plan import Plan

FILE_NAME = "timm_times.csv.gz"
#: Models of many families, with the sides of their images.
MODELS = {
    "resnet50": 224, "vit_base_patch16_224": 224, "mobilenetv3_large_100": 224,
    "convnext_base": 224, "vgg16": 224, "resnext50_32x4d": 224, "regnetx_008": 224,
    "deit3_small_patch16_224": 224, "mixer_b16_224": 224, "mnasnet_100": 224, "darknet21": 256,
    "xception41": 299, "poolformer_s12": 224, "wide_resnet50_2": 224, "repvgg_b1g4": 224,
    "efficientnet_el": 300, "seresnet18": 224, "pit_s_224": 224, "lcnet_100": 224,
    "inception_v3": 299, "dla60": 224, "ese_vovnet39b": 224, "rexnet_100": 224,
    "beit_base_patch16_224": 224, "resnest14d": 224, "dpn68": 224, "nf_resnet26": 224,
    "twins_svt_small": 224, "pvt_v2_b1": 224, "hardcorenas_a": 224, "selecsls42": 224,
    "resmlp_12_224": 224, "mixnet_s": 224, "cs3darknet_s": 256, "tinynet_c": 184,
    "convformer_s18": 224, "coatnet_nano_rw_224": 224, "regnetz_005": 224, "skresnet18": 224,
    "edgenext_small": 256, "mobilevitv2_100": 256, "levit_192": 224, "res2net50_48w_2s": 224,
    "swinv2_tiny_window8_256": 256, "hgnetv2_b1": 224, "focalnet_tiny_srf": 224,
    "nest_tiny": 224, "ecaresnet50d": 224, "semnasnet_100": 224,
}  # fmt: skip
COMPILED_MODELS = ("resnet50", "mobilenetv3_large_100", "deit3_small_patch16_224")
#: The first release of PyTorch in the table with which timm used fused attention.
_FUSED_ATTENTION = 210


class Step(NamedTuple):
    model: str
    batch: int
    layout: str
    is_training: bool
    is_compiled: bool


class Row(NamedTuple):
    gpu: str
    torch: int
    step: Step
    seconds: float

    @property
    def is_held_out(self) -> bool:
        """A third of the families, which the first letters of a model's name tell."""
        family = re.split(r"[^a-z]", self.step.model)[0]
        return zlib.crc32(family.encode()) % 3 == 0


def profiles() -> dict[str, GpuProfile]:
    """By the table's names. The Max-Q is the same chip as the built-in PRO 6000, at 300 W."""
    server = load_profile("rtxpro6000")
    slower = 2280e6 / server.clock_hz
    max_q = dataclasses.replace(
        server,
        name="NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
        clock_hz=2280e6,
        memory_bandwidth=1792e9,
        flops={unit: rate * slower for unit, rate in server.flops.items()},
    )
    geforce = {name: load_profile(f"rtx{name}") for name in ("3090", "4090", "5090")}
    return geforce | {"pro6000maxq": max_q}


def read_rows(folder: Path) -> list[Row]:
    """The sample's float16 rows. Inference with releases that lack fused attention is left out."""
    rows = []
    with gzip.open(folder / FILE_NAME, "rt", newline="") as file:
        for each in csv.DictReader(file):
            name, release = each["model"], int(each["torch"])
            is_training, is_compiled = each["train"] == "1", each["compiled"] == "1"
            if (
                MODELS.get(name) == int(each["size"])
                and each["precision"] == "amp"
                and (is_training or release >= _FUSED_ATTENTION)
                and (name in COMPILED_MODELS or not is_compiled)
            ):
                batch = int(float(each["batch"]))
                step = Step(name, batch, each["layout"], is_training, is_compiled)
                rows.append(Row(each["gpu"], release, step, float(each["ms"]) / 1e3))
    return rows


def read_plans(folder: Path) -> dict[Step, Counter[Plan]]:
    """The files are pickles, so read only those that you made."""
    return {
        Step(*step): plans
        for path in sorted(folder.glob("*.pickle"))
        for step, plans in pickle.loads(path.read_bytes()).items()
    }


class _Launches(Counter[Plan]):
    def consume(self, entries: Iterable[Any]) -> None:
        plans = current().log.tables.plans
        self.update(plans[entry.plan] for entry in entries if type(entry) is Launch)


def _launches_of(net: Any, step: Step) -> Counter[Plan]:
    """As timm's benchmark.py runs it. Its training rows are older than fused attention."""
    import torch

    form = torch.channels_last if step.layout == "nhwc" else torch.contiguous_format
    net.to(memory_format=form).train(step.is_training)
    for module in net.modules():
        if getattr(module, "fused_attn", False) and step.is_training:
            module.fused_attn = False
    side = MODELS[step.model]
    images = torch.empty(step.batch, 3, side, side, device="cuda", memory_format=form)
    labels = torch.zeros(step.batch, dtype=torch.int64, device="cuda")
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-4)
    forward = torch.compile(net, dynamic=False) if step.is_compiled else net
    log, launches = current().runtime.log, _Launches()
    for is_counted in (False, True)[not step.is_compiled :]:
        log.flush()
        if is_counted:
            log.consumers.append(launches)
        with torch.inference_mode(not step.is_training), torch.autocast("cuda", torch.float16):
            scores = forward(images)
        if step.is_training:
            torch.nn.functional.cross_entropy(scores.float(), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
    log.flush()
    log.consumers[:] = [each for each in log.consumers if each is not launches]
    return Counter({_without_detail(plan): count for plan, count in launches.items()})


def _without_detail(plan: Plan) -> Plan:
    """Costs do not need it, and it may not be picklable."""
    plan = copy.copy(plan)
    plan.detail = None
    return plan


def record(steps: list[Step], path: Path) -> None:
    """The steps are of one model."""
    import timm
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    with torch.device("cuda"):
        net = timm.create_model(steps[0].model)
    steps = sorted(steps, key=lambda step: (step.is_training, step.layout))
    plans = {tuple(step): _launches_of(net, step) for step in steps}
    path.write_bytes(pickle.dumps(plans))


def recorded_as(step: Step) -> Step:
    """Each batch size would be compiled anew, so one stands for all, and its time is scaled."""
    return step._replace(batch=1024) if step.is_compiled else step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help=f"the folder that holds {FILE_NAME}")
    parser.add_argument("plans", type=Path, help="the folder to write to")
    parser.add_argument("--compiled", action="store_true", help="run the compiled rows instead")
    arguments = parser.parse_args()
    arguments.plans.mkdir(parents=True, exist_ok=True)
    rows = [row for row in read_rows(arguments.data) if row.step.is_compiled == arguments.compiled]
    install()
    for model in MODELS:
        path = arguments.plans / f"{model}{'.compiled' * arguments.compiled}.pickle"
        steps = sorted({recorded_as(row.step) for row in rows if row.step.model == model})
        if steps and not path.exists():
            with Machine(dataclasses.replace(load_profile("rtx4090"), memory_bytes=2**42)):
                record(steps, path)
            print(model, len(steps), "steps", flush=True)


if __name__ == "__main__":
    main()
