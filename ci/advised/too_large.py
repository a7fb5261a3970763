"""On an L4, no one change makes this fit."""

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(
        *(
            nn.Sequential(nn.Linear(4096, 16384), nn.GELU(), nn.Linear(16384, 4096))
            for _ in range(9)
        )
    )
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(4):
    loss = model(torch.randn(24576, 4096, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
