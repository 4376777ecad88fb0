"""ndpool in PyTorch models.

`enable` (overrides.py) and `replace_pools` (modules.py) stand in for PyTorch's own pooling. Both ask serving.py
whether ndpool would give PyTorch's result, and costs.py whether it would give it sooner. gate.py keeps the
calls that `enable` has declined once from coming to Python again.
"""

from .layer import Layer
from .modules import replace_pools
from .overrides import disable, enable

__all__ = ["Layer", "disable", "enable", "replace_pools"]
