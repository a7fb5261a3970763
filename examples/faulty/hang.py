"""Only rank 0 averages the loss, so its all_reduce never completes. Run it under torchrun."""

import os

import torch
import torch.distributed as dist

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
loss = torch.ones(1, device="cuda")
if dist.get_rank() == 0:
    dist.all_reduce(loss)
    print(loss.item() / dist.get_world_size())
dist.destroy_process_group()
