"""A plain loop at the top level, with a flat Sequential and the loss in one statement."""

import torch
from torch import nn

layers = [each for _ in range(4) for each in (nn.Linear(2048, 2048), nn.GELU())]
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters(), foreach=True)
for _ in range(4):
    model(torch.randn(16384, 2048, device="cuda")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
