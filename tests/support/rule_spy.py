"""Sees which operators ask for a rule."""

from contextlib import contextmanager

from gpufake.rules import DECLINE, register, unregister


@contextmanager
def operators_reached():
    reached = set()

    def spy(name):
        reached.add(name)
        return False

    register(spy)(lambda *args: DECLINE)
    try:
        yield reached
    finally:
        unregister(spy)
