"""Makes public functions of builders, which turn a shape and arguments into a Call and touch no array."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from operator import index
from types import NoneType
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np

from ndpool.adapters import adapter_for, convertible
from ndpool.adapters.base import NATIVE
from ndpool.adapters.boxes import as_one_array
from ndpool.adapters.visit import exported, viewing
from ndpool.engine import dispatch
from ndpool.model.call import Call
from ndpool.model.messages import brief
from ndpool.model.windows import MOST_DIMENSIONS, Shape

from .arguments import Arguments
from .signatures import PoolingFunction

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

# The parameters that are arrays. A builder gets True in place of each that was given, but of boxes their array.
OPERANDS = "indices", "boxes", "where", "weights"
PLAIN = {int, float, bool, str, NoneType}
PLAIN_ITEMS = {int, NoneType}


def _is_plain(value: Any) -> bool:
    """Others may be mutable, or equal an integer without being one."""
    return type(value) in PLAIN or (type(value) is tuple and PLAIN_ITEMS.issuperset(map(type, value)))


def _frozen(value: Any, depth: int = 2) -> Any:
    """With tuples for lists and for a padding's pairs, and no NumPy integers. Raises TypeError for anything else."""
    if type(value) in (PLAIN if depth == 2 else PLAIN_ITEMS):
        return value
    if isinstance(value, np.integer):
        return index(value)
    if depth and type(value) in (tuple, list) and len(value) <= MOST_DIMENSIONS:
        return tuple([_frozen(item, depth - 1) for item in value])
    raise TypeError


def _with_stand_in(name: str, operand: Any) -> tuple[Any, Any]:
    if not isinstance(operand, (list, tuple)) and adapter_for(operand) is convertible.ADAPTER:
        operand = convertible.read(name, operand)
    return (boxes := as_one_array(operand), boxes) if name == "boxes" else (operand, True)


class Builder:
    def __init__(self, build: Callable[..., Call], rank: int | None) -> None:
        self.build, self.rank = build, rank
        parameters = list(inspect.signature(build).parameters.values())[1:]
        self.has_out = any(parameter.name == "out" for parameter in parameters)
        self.operands = [p.name for p in parameters if p.name in OPERANDS]
        self.leading = next((p.name for p in parameters[:1] if p.name in OPERANDS), None)  # the others are keywords
        self._remembered = lru_cache(maxsize=256, typed=True)(self.afresh)

    def split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        """Takes the arrays out of the arguments. Gives the remaining positional ones, the operands and `out`."""
        operands = {}
        if self.leading and args:
            operands[self.leading], stand_in = _with_stand_in(self.leading, args[0])
            args = stand_in, *args[1:]
        for name in self.operands if kwargs else ():
            if name in kwargs and (kwargs[name] is not None or name == self.leading):
                operands[name], kwargs[name] = _with_stand_in(name, kwargs[name])
        return args, operands, kwargs.pop("out", None) if self.has_out else None

    def afresh(self, shape: Shape, /, *args: Any, **kwargs: Any) -> Call:
        return self.build(Arguments(shape, self.rank), *args, **kwargs)

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        _, *arguments = inspect.signature(self.build).bind(None, *args, **kwargs).arguments.items()
        return dict(arguments)

    def plan(self, shape: Shape, arguments: dict[str, Any]) -> Call:
        self.split((), arguments := dict(arguments))
        return self.call(shape, (), arguments)

    def of_any_rank(self) -> "Builder":
        return self if self.rank is None else Builder(self.build, None)

    def run_call(self, call: Call, input: Any) -> Any:
        adapter = adapter_for(input)
        return (
            adapter.run(call, input, ())
            if adapter.takes_over(input, ())
            else dispatch.run(call, adapter.view("input", input))
        )

    def call(self, shape: Shape, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) is not int and not _is_plain(value):
                return self._once_frozen(shape, args, kwargs)
        return self._remembered(shape, *args, **kwargs)

    def _once_frozen(self, shape: Shape, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        with suppress(TypeError, ValueError):  # an error is to show the arguments as they were given
            return self._remembered(shape, *map(_frozen, args), **{key: _frozen(own) for key, own in kwargs.items()})
        return self.afresh(shape, *args, **kwargs)

    def run(self, input: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        adapter = adapter_for(input)
        if adapter.is_wrapper:
            return adapter.unwrap(self, input, args, kwargs)
        args, operands, out = self.split(args, kwargs)
        if adapter is NATIVE and not operands:
            x = NATIVE.view("input", input)
            return dispatch.run(self.call(x.shape, args, kwargs), x, (), out)
        arrays = list(operands.values())
        if adapter.takes_over(input, arrays):
            shape = tuple(input.shape)
            if out is not None:
                raise TypeError(f"out cannot be used with a {type(input).__name__} as input (input shape {shape})")
            if adapter.is_traced(input):
                call = self.afresh(shape, *args, **kwargs)
            elif adapter.is_masked(input):
                call = self.build(Arguments(shape, self.rank, is_masked=True), *args, **kwargs)
            else:
                call = self.call(shape, args, kwargs)
            return adapter.run(call, input, arrays)
        home = adapter.home(input)
        with viewing(home, out, input=input, **operands) as (x, *arrays):
            return exported(home, dispatch.run(self.call(x.shape, args, kwargs), x, arrays, out), out)


_BUILDERS: dict[Callable[..., Any], Builder] = {}


def _public(builder: Builder, name: str, doc: str | None) -> Any:
    def function(input: Any, *args: Any, **kwargs: Any) -> Any:
        return builder.run(input, args, kwargs)

    # Pickles name this, so it must be public.
    function.__module__ = builder.build.__module__.partition(".api.")[0]
    signature = inspect.signature(builder.build)
    first, *others = signature.parameters.values()
    signature = signature.replace(parameters=[first.replace(annotation=Any), *others], return_annotation=Any)
    vars(function)["__signature__"] = signature
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    # torch.compile counts its recompiles per code object, and tracebacks show its name.
    function.__code__ = function.__code__.replace(co_name=name)
    _BUILDERS[function] = builder
    return function


def pooling_function(build: Callable[Concatenate[Arguments, P], Call]) -> "PoolingFunction[P]":
    """The function that takes an array where `build` takes the reader of its shape."""
    return cast("PoolingFunction[P]", _public(Builder(build, None), build.__name__, build.__doc__))


def with_rank(function: F, rank: int) -> F:
    doc = f"`{function.__name__}` over {('one axis', 'two axes', 'three axes')[rank - 1]}."
    return cast(F, _public(Builder(_BUILDERS[function].build, rank), f"{function.__name__}{rank}d", doc))


def builder_of(function: Any, kwargs: dict[str, Any]) -> tuple[Builder, dict[str, Any]]:
    """Also gives the keyword arguments, with those of a partial."""
    if isinstance(function, partial) and not function.args:
        function, kwargs = function.func, function.keywords | kwargs
    if not inspect.isfunction(function) or function not in _BUILDERS:
        raise TypeError(
            f"function={brief(function)} must be one of ndpool's pooling functions, not a wrapper or a chain"
        )
    return _BUILDERS[function], kwargs
