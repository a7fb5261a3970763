"""Inference that forgets to turn gradients off, in a file that does not bind the name `torch`."""

from torch import nn, randn

encoder = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda().eval()
for _ in range(6):
    batch = randn(8192, 1024, device="cuda")
    best = encoder(batch).argmax(1)
