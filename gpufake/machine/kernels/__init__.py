"""Programs' own CUDA kernels: compiled to PTX, and launched through the dispatcher."""
