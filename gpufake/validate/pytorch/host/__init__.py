"""The oracle torch-host: the CUDA wheel's own host code, on a runtime with no device."""
