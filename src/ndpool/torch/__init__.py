"""PyTorch tensors in ndpool's functions, and ndpool's functions in PyTorch models.

functions.py is where the pooling functions send tensors. It calls the operators of operators.py,
whose derivatives are in derivatives.py.
"""

from .modules import replace_pools

__all__ = ["replace_pools"]
