"""Changes to PyTorch's Python layer. Each public module here has an `apply()`, called once."""
