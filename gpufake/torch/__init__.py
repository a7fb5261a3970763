"""The PyTorch front end: a `cuda` device for the real PyTorch. It has no public names.

Only `_import_hook` and `_loading` may be imported before torch is.
"""
