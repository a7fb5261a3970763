"""What translated kernels call, and what schedules them.

It is written in a subset of Python that `compiler` turns into LLVM's IR, so it needs no C compiler
and loads in a millisecond. Python itself never calls these functions.
"""
