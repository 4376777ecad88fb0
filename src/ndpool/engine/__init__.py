"""Runs a call on NumPy or CuPy arrays: their layout, the choice of backend, and the backends."""
