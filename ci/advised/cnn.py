"""A residual network, trained in a function, with a criterion and then an evaluation."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x):
        return x + self.second(self.norm(self.first(x)).relu())


def train(network, optimizer, criterion):
    for _ in range(4):
        images = torch.randn(64, 3, 96, 96, device="cuda")
        labels = torch.randint(10, (64,), device="cuda")
        optimizer.zero_grad()
        scores = network(images)
        loss = criterion(scores, labels)
        loss.backward()
        optimizer.step()


def main():
    stem, head = nn.Conv2d(3, 64, 3), (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    model = nn.Sequential(stem, Block(64), Block(64), Block(64), *head)
    model = model.to("cuda")
    train(model, torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), nn.CrossEntropyLoss())
    with torch.no_grad():
        model.eval()(torch.randn(64, 3, 96, 96, device="cuda"))


if __name__ == "__main__":
    main()
