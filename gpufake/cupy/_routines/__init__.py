"""CuPy's functions, by family. Each module lists its public names in `__all__`."""
