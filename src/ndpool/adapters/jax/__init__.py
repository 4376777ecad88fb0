"""JAX's arrays.

A concrete one goes through DLPack, which needs no compile. A traced one goes to primitives.py, which gives JAX
the rules for transforming a call, and callbacks.py runs that on XLA's own buffers.
"""
