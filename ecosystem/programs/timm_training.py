"""Trains and evaluates several of timm's families, with its loader, mixup and EMA."""

import timm
import torch
from cases import run
from PIL import Image
from timm import data, loss, optim, scheduler, utils

CLASSES, BATCH, STEPS = 10, 8, 2


class Pictures(torch.utils.data.Dataset):
    transform = None

    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        return self.transform(Image.new("RGB", (80, 80), (index, 0, 0))), index % CLASSES


def train(name, optimizer_name, dtype=torch.bfloat16, clipping="norm", **options):
    model = timm.create_model(name, num_classes=CLASSES, drop_path_rate=0.1, **options)
    model.to("cuda", memory_format=torch.channels_last)
    average = utils.ModelEmaV3(model)
    optimizer = optim.create_optimizer_v2(model, optimizer_name, 1e-3, 0.05, layer_decay=0.9)
    schedule, _ = scheduler.create_scheduler_v2(optimizer, num_epochs=2, warmup_epochs=1)
    mixup = data.Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=CLASSES)
    scaler = utils.NativeScaler()
    loading = {"input_size": (3, 64, 64), "batch_size": BATCH, "num_workers": 0}
    loading |= {"persistent_workers": False, "pin_memory": True}
    loader = data.create_loader(Pictures(), is_training=True, re_prob=0.5, **loading)
    for step, batch in enumerate(loader):
        images, targets = mixup(*batch)
        with torch.autocast("cuda", dtype):
            error = loss.SoftTargetCrossEntropy()(model(images), targets)
        optimizer.zero_grad()
        scaler(
            error, optimizer, clip_grad=1.0, clip_mode=clipping, parameters=[*model.parameters()]
        )
        average.update(model, step)
    schedule.step(1)
    assert step == STEPS - 1
    assert all(each.grad.is_cuda for each in model.parameters())
    with torch.inference_mode():
        for images, labels in data.create_loader(Pictures(), **loading):
            scores = average.module(images)
            assert scores.shape == (BATCH, CLASSES)
            first, five = utils.accuracy(scores, labels, topk=(1, 5))
            assert 0 <= first.item() <= five.item() <= 100


def resnet():
    train("resnet10t", "sgd", torch.float16)


def efficientnet():
    train("tf_efficientnet_lite0", "rmsproptf", clipping="agc")


def convnext():
    train("convnextv2_atto", "lamb")


def vision_transformer():
    train("vit_tiny_patch16_224", "muon", img_size=64, depth=4)


def swin():
    train("swin_tiny_patch4_window7_224", "adamw", img_size=64, embed_dim=24, depths=(2, 2, 2, 2))


def feature_maps():
    model = timm.create_model("mobilenetv3_small_050", features_only=True).cuda().half().eval()
    maps = model(torch.randn(2, 3, 224, 224, device="cuda", dtype=torch.float16))
    assert [each.shape[1] for each in maps] == model.feature_info.channels()
    assert [224 // each.shape[2] for each in maps] == model.feature_info.reduction()


run(resnet, efficientnet, convnext, vision_transformer, swin, feature_maps)
