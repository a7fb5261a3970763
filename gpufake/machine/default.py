"""How to start a machine for a program that has made none. Only a higher layer can build one."""

from collections.abc import Callable

#: The package sets it. It must load without NumPy, as the command line does.
start: Callable[[], object]
