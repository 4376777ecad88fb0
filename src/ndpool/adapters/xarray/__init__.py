"""xarray's DataArrays and Datasets.

names.py turns arguments by dimension into plain ones, adapter.py pools each variable's data with those, and
coordinates.py follows the same windows.
"""
