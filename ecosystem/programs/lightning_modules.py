"""A classifier and its data, for the programs that use Lightning."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy

CLASSES, BATCH, BATCHES = 10, 16, 4
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}


def loader(**options):
    count = BATCH * BATCHES
    data = TensorDataset(torch.randn(count, 3, 32, 32), torch.randint(CLASSES, (count,)))
    return DataLoader(data, BATCH, pin_memory=True, **options)


class Classifier(lightning.LightningModule):
    def __init__(self, rate=1e-3):
        super().__init__()
        self.save_hyperparameters()
        features = nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(4)
        self.net = nn.Sequential(*features, nn.Flatten(), nn.Linear(32 * 8 * 8, CLASSES))
        self.accuracy = MulticlassAccuracy(CLASSES)

    def forward(self, images):
        assert images.is_cuda
        return self.net(images)

    def training_step(self, batch):
        images, labels = batch
        loss = nn.functional.cross_entropy(self(images), labels)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        images, labels = batch
        scores = self(images)
        self.accuracy(scores, labels)
        self.log("loss", nn.functional.cross_entropy(scores, labels), sync_dist=True)
        self.log("accuracy", self.accuracy)

    def test_step(self, batch):
        self.validation_step(batch)

    def predict_step(self, batch):
        return self(batch[0]).argmax(1)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.rate)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
        schedule = {"scheduler": plateau, "monitor": "train_loss"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}
