"""Two models and two optimizers."""

import torch
from torch import nn

generator = nn.Sequential(nn.Linear(256, 4096), nn.ReLU(), nn.Linear(4096, 4096)).cuda()
critic = nn.Sequential(nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 1)).cuda()
for_generator = torch.optim.Adam(generator.parameters())
for_critic = torch.optim.Adam(critic.parameters())
for _ in range(4):
    fake = generator(torch.randn(4096, 256, device="cuda"))
    loss = critic(fake.detach()).mean() - critic(torch.randn_like(fake)).mean()
    for_critic.zero_grad()
    loss.backward()
    for_critic.step()
    loss = -critic(fake).mean()
    for_generator.zero_grad()
    loss.backward()
    for_generator.step()
