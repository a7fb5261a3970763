"""Finds what a PyTorch program does, and at which of its lines, for `gpufake advise`."""
