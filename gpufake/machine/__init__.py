"""The modelled machine: GPUs, streams, allocators, values, the log and the dispatcher."""
