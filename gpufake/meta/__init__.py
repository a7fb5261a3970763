"""Metadata: dtypes, devices, layouts, storages and the fake tensor."""
