"""Four batches to a step, with clipping. On a T4, autocast needs a GradScaler as well."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 1024)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=False)
for index in range(16):
    x = torch.randn(2048, 1024, device="cuda")
    loss = nn.functional.mse_loss(model(x), x)
    (loss / 4).backward()
    if index % 4 == 3:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
