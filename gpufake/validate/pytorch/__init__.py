"""Validation of the PyTorch front end. Only the workers import torch, through `backends`."""
