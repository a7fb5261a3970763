"""The numba.cuda front end. numba-cuda runs as it is, down to where it would call the driver.

What it finds there is built on the CuPy front end's model of CUDA's runtime, so the two share
their current device, their streams and their addresses, as they do on a GPU.
"""
