"""The kernels of sparse tensors, written over the dense tensors that hold their parts."""
