"""Pure functions from input metadata to what an operation makes, touches and costs."""

from gpufake.rules.registry import DECLINE, register, unregister

__all__ = ["DECLINE", "register", "unregister"]
