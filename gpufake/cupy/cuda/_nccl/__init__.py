"""What lies behind `cupy.cuda.nccl`."""
