"""Fits, resumes, tests and predicts with Lightning's Trainer, and trains with Fabric."""

import lightning
import torch
from cases import run
from lightning.pytorch import callbacks
from lightning_modules import BATCH, BATCHES, QUIET, Classifier, loader
from torchmetrics import classification, regression


def fit_resume_test_predict():
    best = callbacks.ModelCheckpoint(monitor="loss", save_last=True)
    watchers = [callbacks.EarlyStopping("loss"), callbacks.LearningRateMonitor()]
    options = {"precision": "16-mixed", "gradient_clip_val": 1.0}
    trainer = lightning.Trainer(max_epochs=2, callbacks=[best, *watchers], **options)
    trainer.fit(Classifier(), loader(shuffle=True), loader())
    assert trainer.global_step == 2 * BATCHES
    trainer = lightning.Trainer(max_epochs=3, callbacks=[best, *watchers], **options, **QUIET)
    trainer.fit(Classifier(), loader(), loader(), ckpt_path=best.last_model_path)
    assert trainer.global_step == 3 * BATCHES
    (figures,) = trainer.test(dataloaders=loader(), ckpt_path="best")
    assert 0 <= figures["accuracy"] <= 1
    assert figures["loss"] > 0
    model = Classifier.load_from_checkpoint(best.best_model_path)
    assert torch.cat(trainer.predict(model, loader())).shape == (BATCH * BATCHES,)


def accumulation_and_averaging():
    trainer = lightning.Trainer(
        max_epochs=2,
        precision="bf16-mixed",
        accumulate_grad_batches=2,
        callbacks=[callbacks.EMAWeightAveraging(), callbacks.DeviceStatsMonitor()],
        **QUIET,
    )
    trainer.fit(Classifier(), loader(num_workers=1), loader())
    assert trainer.global_step == BATCHES


def fabric():
    fabric = lightning.Fabric(accelerator="cuda", devices=1, precision="bf16-true")
    with fabric.init_module():
        model = Classifier().net
    model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters()))
    for images, labels in fabric.setup_dataloaders(loader()):
        optimizer.zero_grad()
        fabric.backward(torch.nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
    assert all(each.is_cuda and each.dtype == torch.bfloat16 for each in model.parameters())
    fabric.save("fabric.ckpt", {"model": model, "optimizer": optimizer})
    fabric.load("fabric.ckpt", {"model": model, "optimizer": optimizer})
    assert all(state["step"] == BATCHES for state in optimizer.state.values())


def metrics():
    images, labels = (each.cuda() for each in next(iter(loader())))
    with torch.no_grad():
        scores = Classifier().cuda()(images)
    for metric, inputs, shape in [
        (classification.MulticlassF1Score(10), (scores, labels), ()),
        (classification.MulticlassAccuracy(10, top_k=5), (scores, labels), ()),
        (classification.MulticlassConfusionMatrix(10), (scores, labels), (10, 10)),
        (classification.MulticlassAUROC(10), (scores, labels), ()),
        (classification.BinaryAccuracy(), (scores[:, 0], labels % 2), ()),
        (classification.BinaryAveragePrecision(), (scores[:, 0], labels % 2), ()),
        (regression.R2Score(), (scores[:, 0], labels.float()), ()),
    ]:
        metric.cuda().update(*inputs)
        result = metric.compute()
        assert result.is_cuda
        assert result.shape == shape


run(fit_resume_test_predict, accumulation_and_averaging, fabric, metrics)
