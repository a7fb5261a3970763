"""Fits and tests on two GPUs with DDP. Lightning starts the second process itself."""

import lightning
from lightning_modules import BATCHES, QUIET, Classifier, loader

lightning.seed_everything(0)
trainer = lightning.Trainer(
    devices=2, strategy="ddp", precision="bf16-mixed", sync_batchnorm=True, max_epochs=2, **QUIET
)
trainer.fit(Classifier(), loader(shuffle=True), loader())
assert trainer.world_size == 2
assert trainer.strategy.root_device.index == trainer.global_rank
assert trainer.global_step == BATCHES  # Each rank has half of each epoch.
(figures,) = trainer.test(dataloaders=loader(), ckpt_path="best")
assert 0 <= figures["accuracy"] <= 1
assert figures["loss"] > 0
