"""Registers ndpool as the kernels of PyTorch's own pooling operators, and hands back what it does not serve."""

import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from ndpool.adapters.torch.routes import have_plain_keys

from . import serving
from .costs import Step
from .serving import Function

Serve = Callable[..., Any]  # of an operator's arguments; gives its result, or None to hand it back

# PyTorch leaves out trailing arguments that are at their defaults.
DEFAULTS = {"max": (None, (), 0, 1, False), "avg": (None, (), 0, False, True, None)}


def _filled(function: Function, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return arguments + DEFAULTS.get(function.kind, ())[len(arguments) :]


def _whole(function: Function, x: Tensor, *arguments: Any) -> Any:
    """For operators that PyTorch composes of others, before autograd."""
    if function.kind == "adaptive_avg" and any(type(size) is not int or size != 1 for size in arguments[0]):
        return None  # only a global mean does not go on to a pooling operator
    return serving.differentiably(function, x, _filled(function, arguments))


def _forward(function: Function, x: Tensor, *arguments: Any) -> Any:
    step: Step = "indices" if function.kind.endswith("max") else "values"
    plan = have_plain_keys(x) and serving.plan_for(function, step, x, _filled(function, arguments))
    return serving.forward(plan, x) if plan else None


def _backward(function: Function, dy: Tensor, x: Tensor, *arguments: Any) -> Any:
    indices = arguments[-1] if function.kind.endswith("max") else None
    if function.kind.startswith("adaptive"):
        arguments = (tuple(dy.shape[-function.rank :]),)
    elif indices is not None:
        arguments = arguments[:-1]
    # PyTorch raises for these, having no kernel that repeats its bits.
    is_refused = dy.is_cuda and (function.rank == 3 or function.kind.startswith("adaptive"))
    must = is_refused and torch.are_deterministic_algorithms_enabled()
    plan = have_plain_keys(dy, x) and serving.plan_for(function, "gradient", x, arguments, must)
    if not plan or (dy.shape, dy.dtype, dy.device) != (plan.output.shape, x.dtype, x.device):
        return None
    if indices is not None and not (
        have_plain_keys(indices) and (indices.shape, indices.dtype, indices.device) == (dy.shape, torch.int64, x.device)
    ):
        return None
    return serving.backward(plan, dy, indices)


def _overrides() -> Iterator[tuple[str, str, Serve]]:
    """Each operator and dispatch key, with what serves it. The other 1-D operators are made of the 2-D ones."""
    for rank in (1, 2, 3):
        yield f"max_pool{rank}d", "CompositeImplicitAutograd", partial(_whole, Function("max", rank))
    for rank in (2, 3):
        yield f"adaptive_avg_pool{rank}d", "CompositeImplicitAutograd", partial(_whole, Function("adaptive_avg", rank))
        for name, function in {
            f"max_pool{rank}d_with_indices": Function("max", rank),
            f"avg_pool{rank}d": Function("avg", rank),
            f"adaptive_max_pool{rank}d": Function("adaptive_max", rank),
            f"_adaptive_avg_pool{rank}d": Function("adaptive_avg", rank),
        }.items():
            for key in ("CPU", "CUDA") if torch.version.cuda else ("CPU",):
                yield name, key, partial(_forward, function)
                yield f"{name}_backward", key, partial(_backward, function)


class _Counts:
    served = handed_back = 0


def _kernel(serve: Serve, original: Any) -> Callable[..., Any]:
    def kernel(keys: Any, *arguments: Any) -> Any:
        result = serve(*arguments)
        if result is not None:
            _Counts.served += 1
            return result
        before = _Counts.served + _Counts.handed_back
        result = original.call_boxed(keys, *arguments)
        # A composed operator's call was counted already, if one of its parts came here.
        if _Counts.served + _Counts.handed_back == before and not serving.probing.get():
            _Counts.handed_back += 1
        return result

    return kernel


def _registered() -> Any:
    library = torch.library.Library("aten", "IMPL")
    overrides = [
        (name, key, _kernel(serve, torch.library.get_kernel(f"aten::{name}", "CUDA" if key == "CUDA" else "CPU")))
        for name, key, serve in _overrides()
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, key, kernel in overrides:
            library.impl(name, kernel, key, with_keyset=True)
    return library


class Enabled:
    """What `enable` returns. Its counts are of operator calls, forward and backward, from then until it ends."""

    def __init__(self) -> None:
        self._start = _Counts.served, _Counts.handed_back
        self._end: tuple[int, int] | None = None

    @property
    def served(self) -> int:
        return (self._end[0] if self._end else _Counts.served) - self._start[0]

    @property
    def handed_back(self) -> int:
        return (self._end[1] if self._end else _Counts.handed_back) - self._start[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _end([self])

    def __repr__(self) -> str:
        return f"<ndpool.torch.enable(): {self.served} served, {self.handed_back} handed back>"


_lock = threading.Lock()
_active: list[Enabled] = []
_libraries: list[Any] = []


def enable() -> Enabled:
    """Makes PyTorch's pooling run on ndpool wherever that is faster, in every model and thread, from now on.

    As a context manager it ends with its block, unless an earlier call is still in force.
    """
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"enable() needs PyTorch 2.9 or later, not {torch.__version__}: use replace_pools(model)")
    with _lock:
        if not _libraries:
            _libraries.append(_registered())
        _active.append(Enabled())
        return _active[-1]


def disable() -> None:
    """Gives PyTorch its own kernels back, however many times `enable` was called."""
    _end(list(_active))


def _end(handles: list[Enabled]) -> None:
    with _lock:
        for handle in set(handles) & set(_active):
            handle._end = _Counts.served, _Counts.handed_back
            _active.remove(handle)
        if _libraries and not _active:
            _libraries.pop()._destroy()
