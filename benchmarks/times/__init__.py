"""Fits the cost model to timings from real GPUs, and measures its errors.

See docs/reference/times.md.
"""
