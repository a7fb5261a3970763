"""PyTorch's dialect: rules for ATen operators as they behave on CUDA. They never import torch."""

import importlib
import pkgutil


def load_rules() -> None:
    """Importing a module here registers its rules."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
