"""Puts the axes' constructions together, and picks the smallest graph."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import product, zip_longest
from math import prod
from typing import Any, cast

from ndpool.api.arguments import LARGEST_ARGUMENT
from ndpool.model.messages import brief

from .constructions import MOST_TERMS, AxisPlanner, Chain, Construction, cost
from .limits import DEFAULT_OPS, Limits, allows
from .steps import Concat, FreeWindows, MatMul, Node, Pool, Reduce, Reshape, Slice, Step, operators

Sizes = tuple[int | None, ...]
Graph = tuple[Node, ...]

OPTIONAL_OPS = ("Gather", "Mul", "MatMul")


def is_average(op: Any) -> bool:
    if not isinstance(op, str) or op not in ("avg", "max"):
        raise ValueError(f"op={brief(op)} must be 'avg' or 'max'")
    return op == "avg"


@lru_cache(maxsize=256)
def plan(average: bool, sizes: Sizes, counts: Sizes, limits: Limits, splits_sums: bool = True) -> Graph:
    """A size of None is free, and a count of None keeps its axis."""
    graph = _smallest(average, sizes, counts, limits, splits_sums and average)
    if graph is None:
        kind = "avg" if average else "max"
        raise ValueError(
            f"no exact graph does {kind} pooling of {sizes} to {counts} {_why(average, sizes, counts, limits)}"
        )
    return graph


def _smallest(average: bool, sizes: Sizes, counts: Sizes, limits: Limits, splits_sums: bool = False) -> Graph | None:
    rank = len(sizes)
    # Maxima go last axis first, which sends the gradient of a tie where adaptive pooling does.
    order = range(rank) if average else range(rank)[::-1]
    free = [(axis, count) for axis in order if sizes[axis] is None and (count := counts[axis])]
    opening: Chain = tuple(FreeWindows(axis, count) for axis, count in free)
    if free and all(count == 1 for _, count in free):
        axes = tuple(sorted(axis for axis, _ in free))
        opening = tuple(Reduce((axis,)) for axis in reversed(axes)) if splits_sums else (Reduce(axes),)
    fixed = {axis: (size, counts[axis] or size) for axis in order if (size := sizes[axis])}
    known = [size or count or 0 for size, count in zip(sizes, counts, strict=True)]

    no_ops = Pool.along(0, rank, 1, 1), Slice(0, 0, LARGEST_ARGUMENT), Concat(0)
    identity = next((step for step in no_ops if allows(limits, average, step)), no_ops[0])

    def build(chosen: tuple[Construction, ...]) -> Graph:
        builder = _Builder(list(known), splits_sums)
        builder.value = builder.run(opening)
        builder.pool(dict(zip(fixed, chosen, strict=True)), {axis: count for axis, (_, count) in fixed.items()})
        return tuple(builder.nodes) or (Node(identity, (0,)),)

    def is_usable(graph: Graph) -> bool:
        steps = [node.step for node in graph]
        if 0 in known and any(isinstance(step, Reshape) for step in steps):  # it cannot name a size that stays free
            return False
        return limits.ops is None or allows(limits, average, *steps)

    def options(axis: int) -> Iterable[Construction]:
        planner = AxisPlanner(average, axis, rank, limits)
        return (splits_sums and planner.short_sums(*fixed[axis])) or planner.constructions(*fixed[axis])

    choices = product(*map(options, fixed))
    graphs = filter(is_usable, map(build, choices))
    return min(graphs, key=lambda graph: sum(cost(node.step) for node in graph), default=None)


def _why(average: bool, sizes: Sizes, counts: Sizes, limits: Limits) -> str:
    """Names each limit whose removal would be enough, or else all that are set."""
    unlimited, ops = Limits(), frozenset(DEFAULT_OPS if limits.ops is None else limits.ops)
    binding = {name: value for name, value in vars(limits).items() if value != getattr(unlimited, name)}

    def works(**changes: Any) -> bool:
        return _smallest(average, sizes, counts, replace(limits, **changes)) is not None

    culprits = [name for name in binding if works(**{name: getattr(unlimited, name)})] or list(binding)
    text = "under " + " and ".join(f"{name}={sorted(ops) if name == 'ops' else binding[name]}" for name in culprits)
    usual = {name for node in plan(average, sizes, counts, unlimited) for name in operators(node.step, average)}
    extras = [{name} for name in (*OPTIONAL_OPS, *operators(Reduce(()), average))] + [usual - ops]
    cures = dict.fromkeys(" and ".join(sorted(extra)) for extra in extras if extra and works(ops=ops | extra))
    return f"{text}; adding {', or '.join(cures)} to the ops {','.join(sorted(ops))} would give one" if cures else text


def _axis_by_axis(step: Step) -> Chain:
    if not isinstance(step, Pool) or prod(step.kernel) <= MOST_TERMS:
        return (step,)
    windows = enumerate(zip(step.kernel, step.stride, step.padding, strict=True))
    return tuple(Pool.along(axis, len(step.kernel), *window) for axis, window in windows if window != (1, 1, 0))


class _Builder:
    """Appends nodes, except those that it has already, and reshapes only when a step needs another shape."""

    def __init__(self, sizes: list[int], splits_sums: bool) -> None:
        self.splits_sums = splits_sums
        self.nodes: dict[Node, int] = {}
        self.value = 0
        self.sizes = sizes
        self.shape = Reshape(1, tuple(sizes))

    def add(self, step: Step, *inputs: int) -> int:
        return self.nodes.setdefault(Node(step, inputs), len(self.nodes) + 1)

    def run(self, chain: Chain) -> int:
        if self.splits_sums:
            chain = tuple(part for step in chain for part in _axis_by_axis(step))
        return reduce(lambda value, step: self.add(step, value), chain, self.value)

    def view(self, channel_factor: int, sizes: list[int]) -> None:
        if (shape := Reshape(channel_factor, tuple(sizes))) != self.shape:
            self.value, self.shape = self.add(shape, self.value), shape

    def pool(self, constructions: dict[int, Construction], counts: dict[int, int]) -> None:
        """Axes that need only pools share them, with each other and if they can with another axis."""
        plain = {a: pools for a, found in constructions.items() if found.is_only_pools and (pools := found.pools)}
        shared = tuple(reduce(Pool.fused, filter(None, layer)) for layer in zip_longest(*plain.values()))
        others = {axis: found for axis, found in constructions.items() if not found.is_only_pools}
        pooled = {axis: counts[axis] for axis in plain}
        if len(shared) == len(others) == 1:
            ((axis, host),) = others.items()
            if all(p and isinstance(p[-1], Pool) for p in host.pieces) and (host.fold == 1 or axis - 1 not in plain):
                pieces = tuple((*piece[:-1], shared[0].fused(cast(Pool, piece[-1]))) for piece in host.pieces)
                self._pool_axis(axis, host._replace(pieces=pieces), counts[axis])
                self._resize(pooled)
                constructions = {}
        for axis in constructions:
            if axis in others:
                self._pool_axis(axis, others[axis], counts[axis])
            elif axis == next(iter(plain), None):
                self.view(1, self.sizes)
                self.value = self.run(shared)
                self._resize(pooled)
        self.view(1, self.sizes)

    def _resize(self, counts: dict[int, int]) -> None:
        self.sizes = [counts.get(axis, size) for axis, size in enumerate(self.sizes)]
        self.shape = replace(self.shape, sizes=tuple(counts.get(a, size) for a, size in enumerate(self.shape.sizes)))

    def _pool_axis(self, axis: int, construction: Construction, count: int) -> None:
        (pieces, after, fold), seen, at = construction, list(self.sizes), axis
        seen[axis] //= fold
        if axis > 0:
            seen[axis - 1] *= fold
        match pieces:
            case [[MatMul() as matmul]] if axis < len(seen) - 2:  # a product reaches only the last two axes
                seen, at, pieces = [1, seen[0], prod(seen[1:])], 1, ((replace(matmul, axis=1),),)
        self.view(1 if axis else fold, seen)
        parts = [self.run(piece) for piece in pieces]
        self.value = self.add(Concat(axis), *parts) if len(parts) > 1 else parts[0]
        self.value = self.run(after)
        self.sizes[axis], seen[at] = count, count // fold
        self.shape = replace(self.shape, sizes=tuple(seen))
