"""The PyTorch front end: a `cuda` device for the real PyTorch. It has no public names.

Only `_loading` may be imported before torch is.
"""
