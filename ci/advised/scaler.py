"""Mixed precision with a GradScaler is already there."""

import torch
from torch import nn

blocks = [nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 1024)) for _ in range(4)]
model = nn.Sequential(*blocks).cuda()
optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
for _ in range(4):
    with torch.autocast("cuda"):
        loss = model(torch.randn(16384, 1024, device="cuda")).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
