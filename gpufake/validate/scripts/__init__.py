"""Runs a whole program on real CuPy and on gpufake, in step, and compares each operation."""
