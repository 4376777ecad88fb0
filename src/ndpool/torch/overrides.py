"""Registers ndpool as the kernels of PyTorch's own pooling operators, and hands back what it does not serve."""

import atexit
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ndpool.adapters.torch.routes import have_plain_keys

from . import gate, serving
from .costs import Step
from .declined import Declined
from .gate import COUNTS
from .serving import Function

Serve = Callable[..., Any]  # of an operator's arguments; gives its result, or None to hand it back

COMPOSED = "CompositeImplicitAutograd"
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# What is left to dispatch to, for a dense CPU tensor under no mode or transform.
BARE_CPU_KEYS = {_CPU.raw_repr(), _CPU.add(torch._C.DispatchKey.AutogradCPU).raw_repr()}
GPU_KEYS = ("CUDA",) if torch.version.cuda else ()
# PyTorch leaves out trailing arguments that are at their defaults.
DEFAULTS = {"max": (None, (), 0, 1, False), "avg": (None, (), 0, False, True, None)}


def _filled(function: Function, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return arguments + DEFAULTS.get(function.kind, ())[len(arguments) :]


def _whole(function: Function, x: Tensor, *arguments: Any) -> Any:
    """For operators that PyTorch composes of others, before autograd."""
    if function.kind == "adaptive_avg" and len(arguments[0]) != function.rank:
        return None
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
    if indices is not None and not must:
        return None  # PyTorch follows indices at the speed of memory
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
        yield f"max_pool{rank}d", COMPOSED, partial(_whole, Function("max", rank))
    for rank in (2, 3):
        yield f"adaptive_avg_pool{rank}d", COMPOSED, partial(_whole, Function("adaptive_avg", rank))
        for name, function in {
            f"max_pool{rank}d_with_indices": Function("max", rank),
            f"avg_pool{rank}d": Function("avg", rank),
            f"adaptive_max_pool{rank}d": Function("adaptive_max", rank),
            f"_adaptive_avg_pool{rank}d": Function("adaptive_avg", rank),
        }.items():
            for key in {"CPU", *GPU_KEYS}:
                yield name, key, partial(_forward, function)
            for key in GPU_KEYS if function.kind.endswith("max") else {"CPU", *GPU_KEYS}:
                yield f"{name}_backward", key, partial(_backward, function)


def _past_our_kernel(composed: Any, name: str) -> Callable[..., Any]:
    """Hands a composed operator back. Where it would only call our kernel of its part, that second detour is saved."""
    is_max, rank = name.startswith("max"), int(name[-2])
    part = torch.library.get_kernel(f"aten::{name}_with_indices" if is_max else f"aten::_{name}", "CPU").call_boxed

    def hand_back(keys: Any, x: Tensor, *arguments: Any) -> Any:
        is_bare = keys.raw_repr() in BARE_CPU_KEYS and forward_ad._current_level < 0
        if not is_bare or (x.requires_grad and torch.is_grad_enabled()):
            return composed(keys, x, *arguments)
        if is_max:
            return part(keys, x, *arguments)[0]
        has_windows = len(arguments[0]) == rank and min(arguments[0]) > 1 and x.dim() == rank + 2
        return (part if has_windows else composed)(keys, x, *arguments)

    return hand_back


def _hand_back(name: str, key: str) -> Any:
    original = torch.library.get_kernel(f"aten::{name}", "CUDA" if key == "CUDA" else "CPU").call_boxed
    has_part = key == COMPOSED and name != "max_pool1d"
    return _past_our_kernel(original, name) if has_part and not gate.library() else original


def _kernel(name: str, serve: Serve, hand_back: Any) -> Callable[..., Any]:
    declined, is_backward = Declined(), name.endswith("backward")

    def kernel(keys: Any, *arguments: Any) -> Any:
        # What tells calls apart, less the tensors but the input.
        x, rest = (
            (arguments[1], (arguments[0].shape, arguments[2:-1])) if is_backward else (arguments[0], arguments[1:])
        )
        if not (is_known := declined.has(x, rest)):
            if (result := serve(*arguments)) is not None:
                COUNTS.served += 1
                return result
            is_known = declined.add(x, rest)
        if is_known:
            gate.remember()
        before = COUNTS.served + COUNTS.handed_back
        result = hand_back(keys, *arguments)
        # A composed operator's call was counted already, if one of its parts came here.
        if COUNTS.served + COUNTS.handed_back == before and not serving.probing.get():
            COUNTS.handed_back += 1
        return result

    return kernel


def _register(ending: ExitStack) -> None:
    library = torch.library.Library("aten", "IMPL")
    ending.callback(library._destroy)
    overrides = [(name, key, _kernel(name, serve, _hand_back(name, key))) for name, key, serve in _overrides()]
    with gate.in_front_of([(name, key) for name, key, _ in overrides], ending), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, key, kernel in overrides:
            library.impl(name, kernel, key, with_keyset=True)


class Enabled:
    """What `enable` returns. Its counts are of operator calls, forward and backward, from then until it ends."""

    def __init__(self) -> None:
        self._start = COUNTS.served, COUNTS.handed_back
        self._end: tuple[int, int] | None = None

    @property
    def served(self) -> int:
        return (self._end[0] if self._end else COUNTS.served) - self._start[0]

    @property
    def handed_back(self) -> int:
        return (self._end[1] if self._end else COUNTS.handed_back) - self._start[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _end([self])

    def __repr__(self) -> str:
        return f"<ndpool.torch.enable(): {self.served} served, {self.handed_back} handed back>"


_lock = threading.Lock()
_active: list[Enabled] = []
_registrations = ExitStack()
atexit.register(_registrations.close)


def enable() -> Enabled:
    """Makes PyTorch's pooling run on ndpool wherever that is faster, in every model and thread, from now on.

    As a context manager it ends with its block, unless an earlier call is still in force.
    """
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"enable() needs PyTorch 2.9 or later, not {torch.__version__}: use replace_pools(model)")
    with _lock:
        if not _active:
            _register(_registrations)
        _active.append(Enabled())
        return _active[-1]


def disable() -> None:
    """Gives PyTorch its own kernels back, however many times `enable` was called."""
    _end(list(_active))


def _end(handles: list[Enabled]) -> None:
    with _lock:
        for handle in set(handles) & set(_active):
            handle._end = COUNTS.served, COUNTS.handed_back
            _active.remove(handle)
        if not _active:
            _registrations.close()
