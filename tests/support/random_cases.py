"""Seeded random geometry."""

import numpy as np

import ndpool as nd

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
