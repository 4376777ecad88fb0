"""Seeded random geometry."""

import numpy as np

import ndpool as nd
from benchmarks.workloads import job_of

from .mirror import Case


def _ints(rng, low, high, count):
    return tuple(rng.integers(low, np.add(high, 1), count).tolist())


def torch_case(rng, dtype=np.float64):
    """A call that torch.nn.functional takes too."""
    rank = int(rng.integers(1, 4))
    kind = rng.choice(["max", "avg", "adaptive_max", "adaptive_avg"])
    kernel = _ints(rng, 1, 5, rank)
    dilation = _ints(rng, 1, 2 if kind == "max" else 1, rank)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    shape = (*_ints(rng, 1, 3, 2), *(span + int(rng.integers(0, 9)) for span in spans))
    if kind.startswith("adaptive"):
        args, kwargs = (_ints(rng, 1, 7, rank),), {}
    else:
        args = kernel, _ints(rng, 1, 4, rank), _ints(rng, 0, [k // 2 for k in kernel], rank)
        kwargs = {"ceil_mode": bool(rng.integers(2))}
        kwargs |= {"dilation": dilation} if kind == "max" else {"count_include_pad": bool(rng.integers(2))}
        if kind == "avg" and rank > 1 and rng.random() < 0.3:
            kwargs["divisor_override"] = 7
    return Case(getattr(nd, f"{kind}_pool{rank}d"), shape, args, kwargs, dtype, last=bool(rng.integers(2)))


def wider_case(rng, dtype):
    """Beyond PyTorch: any axes, up to four of them, with any padding and dilation that leave no window empty."""
    while True:
        shape = _ints(rng, 1, 7, int(rng.integers(2, 6)))
        axes = tuple(sorted(rng.choice(len(shape), rng.integers(1, min(len(shape), 4) + 1), replace=False).tolist()))
        rank = len(axes)
        pads = rng.choice(["same", "same_lower", ""]) or [_ints(rng, 0, 3, 2) for _ in axes]
        kwargs = {"axes": axes, "dilation": _ints(rng, 1, 3, rank), "ceil_mode": bool(rng.integers(2))}
        function = rng.choice([nd.max_pool, nd.avg_pool])
        if function is nd.avg_pool:
            kwargs["count_include_pad"] = bool(rng.integers(2))
        case = Case(function, shape, (_ints(rng, 1, 4, rank), _ints(rng, 1, 3, rank), pads), kwargs, dtype)
        try:
            with nd.use_backend("numpy"):
                case.vjp(np.zeros(shape))
        except ValueError:
            continue
        return case


def overlapping_case(rng, function, dtype, *first, dilations=(1,), **options):
    """Windows of many taps, on a long line or on small volumes, with few channels or many."""
    while True:
        rank = int(rng.integers(1, 4))
        shape = (
            int(rng.choice([1, 2, 5])),
            int(rng.choice([1, 1, 3, 19])),
            *_ints(rng, 1, [900, 36, 11][rank - 1], rank),
        )
        kernel = _ints(rng, 1, [24, 12, 5][rank - 1], rank)
        if "adaptive" in function.__name__:
            args, kwargs = (_ints(rng, 1, [600, 30, 12][rank - 1], rank),), {}
        else:
            padding = [0, "same", [_ints(rng, 0, k - 1, 2) for k in kernel]][rng.integers(3)]
            args = *first, kernel, tuple(rng.choice([1, 1, 1, 2, 3, 6], rank).tolist())
            kwargs = {"padding": padding, "dilation": tuple(rng.choice(dilations, rank).tolist())}
            kwargs["ceil_mode"] = padding != "same" and bool(rng.integers(2))
        case = Case(function, shape, args, kwargs | options, dtype, last=bool(rng.integers(2)))
        try:
            job_of(function, np.broadcast_to(0, shape), case.args, case.kwargs)
        except ValueError:
            continue
        return case


DILATED, OMIT, UNPADDED = {"dilations": (1, 2, 3, 4, 25, 67)}, {"nan": "omit"}, {"count_include_pad": False}
# Arguments of `overlapping_case` that between them reach every kind of partial result.
OVERLAPPING = {
    "max": ((nd.max_pool, np.float32), {}),
    "mean-unpadded": ((nd.avg_pool, np.float32), UNPADDED),
    "mean": ((nd.avg_pool, np.float64), {}),
    "mean-dilated": ((nd.avg_pool, np.float32), DILATED | UNPADDED),
    "mean-omitting": ((nd.avg_pool, np.float16), OMIT | UNPADDED),
    "mean-of-integers": ((nd.avg_pool, np.uint16), {}),
    "min-omitting-dilated": ((nd.min_pool, np.float64), OMIT | DILATED),
    "max-of-bytes": ((nd.max_pool, np.uint8), {}),
    "min-of-bools": ((nd.min_pool, np.bool_), {}),
    "adaptive-max": ((nd.adaptive_max_pool, np.float16), {}),
    "adaptive-mean": ((nd.adaptive_avg_pool, np.float32), {}),
    "norm-2": ((nd.lp_pool, np.float64, 2), {}),
    "norm-2.5-dilated": ((nd.lp_pool, np.float32, 2.5), DILATED),
    "norm-inf": ((nd.lp_pool, np.float32, np.inf), {}),
    "mean-omitting-padded": ((nd.avg_pool, np.float32), OMIT),
    "norm-3-of-integers": ((nd.lp_pool, np.int16, 3), {}),  # which hold no infinity to end the plain powers
}


def overlapping_cases(kind, count):
    rng, (args, kwargs) = np.random.default_rng(list(OVERLAPPING).index(kind)), OVERLAPPING[kind]
    return [overlapping_case(rng, *args, **kwargs) for _ in range(count)]
