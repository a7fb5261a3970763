"""Programs' own kernels, as CuPy compiles and launches them."""
