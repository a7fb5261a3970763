"""A language model that an object holds and trains, with clipping."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(8192, 512), nn.Linear(512, 8192)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(512, 8, batch_first=True) for _ in range(3)
        )

    def forward(self, tokens):
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


class Learner:
    def __init__(self):
        self.model = Model().cuda()
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(),
            lr=3e-4,  # The usual rate.
        )

    def loss(self, tokens):
        return nn.functional.cross_entropy(self.model(tokens).flatten(0, 1), tokens.flatten())

    def step(self, tokens):
        loss = self.loss(tokens)
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()


learner = Learner()
for _ in range(4):
    learner.step(torch.randint(8192, (32, 512), device="cuda"))
