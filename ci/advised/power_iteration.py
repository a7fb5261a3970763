"""A CuPy solver."""

import cupy

matrix = cupy.ones((8192, 8192), cupy.float32)
vectors = cupy.ones((8192, 512), cupy.float32)
for _ in range(8):
    vectors = matrix @ vectors
    vectors /= cupy.linalg.norm(vectors, axis=0)
