"""Forces every CUDA strategy on every problem here that it accepts, and checks it against the mirror."""

from collections import Counter
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import ndpool as nd
from benchmarks.workloads import job_of
from ndpool.engine.cuda import plan
from ndpool.engine.cuda.task import Task
from ndpool.engine.cuda.tuning import Tuning
from ndpool.engine.planning import RANKINGS
from tests.support.emulator.backend import TINY_DEVICE
from tests.support.forcing import forced
from tests.support.mirror import TUNED_CUDA, Case, Mirrored

# Tiles this small put band and box boundaries inside test-sized planes.
CRAMPED = Tuning(
    threads=64,
    planes_tile_bytes=1536,
    separable_tile_bytes=2048,
    scatter_tile_bytes=2048,
    slab_tile_bytes=4096,
    tile_threads=64,
    box_threads=128,
    gathered_windows=0,
    chunk=2,
    core_chunks=1,
    staged_planes=1,
    spread_rows=5,
    team_visits=2,
)

# Sizes on both sides of the vectors (4 and 8 elements), the strips (2 to 10 rows) and the tiles.
PLANES = [(7, 8), (8, 9), (9, 15), (14, 16), (15, 17), (29, 24), (41, 31)]
VOLUMES = [(3, 7, 8), (6, 9, 16), (7, 8, 11)]
LINES = [(9,), (64,), (67,), (1200,)]
F16, F32, F64, BF16 = np.float16, np.float32, np.float64, ml_dtypes.bfloat16

POOLS = [
    (nd.max_pool2d, (3, 2, 1), {}, PLANES, (F16, F32)),
    (nd.max_pool2d, (2, 2), {}, PLANES, (BF16,)),
    (nd.max_pool2d, (2, 1, "same"), {}, PLANES, (F32,)),
    (nd.max_pool2d, ((3, 2), (4, 1), ((2, 0), (1, 1))), {"ceil_mode": True}, PLANES, (F64,)),
    (nd.max_pool2d, (5, 1, 2), {}, PLANES, (F16,)),
    (nd.max_pool2d, ((13, 6), 1, ((6, 6), (5, 0))), {}, PLANES, (F32,)),
    (nd.max_pool2d, ((17, 16), (5, 7), (8, 7)), {"ceil_mode": True}, PLANES, (F16,)),
    (nd.min_pool2d, (3, 2, 1), {}, PLANES[3:6], (F32,)),
    (nd.min_pool2d, (5, 1, 2), {}, PLANES[3:6], (F16,)),
    (nd.darknet.maxpool_forward, (3, 2), {"rule": "total"}, PLANES, (F32,)),
    (nd.darknet.maxpool_forward, (5, 1), {"rule": "total"}, PLANES[2:5], (F16,)),
    (nd.avg_pool2d, (3, 1, 1), {}, PLANES, (F16, F32)),
    (nd.avg_pool2d, (3, 2, 1), {"count_include_pad": False, "ceil_mode": True}, PLANES, (F32,)),
    (nd.avg_pool2d, (2, 3), {"divisor_override": -3}, PLANES, (F64,)),
    (nd.avg_pool2d, ((5, 7), 1, (2, 3)), {"count_include_pad": False}, PLANES, (BF16,)),
    (nd.max_pool2d, (3, 1, 1), {}, PLANES[2:5], (np.uint8,)),
    (nd.min_pool2d, ((2, 5), (3, 1), "same"), {"dilation": (2, 3)}, PLANES[3:5], (np.int16, np.bool_)),
    (nd.min_pool2d, (3, 2, 1), {"nan": "omit"}, PLANES[2:4], (F32,)),
    (nd.max_pool2d, (5, 1, 2), {"nan": "omit"}, PLANES[3:4], (F64,)),
    (nd.avg_pool2d, (2, 2), {"ceil_mode": True}, PLANES[2:5], (np.uint16, np.int64)),
    (nd.avg_pool2d, (3, 1, 1), {"nan": "omit"}, PLANES[2:4], (F32,)),
    (nd.lp_pool, (3, (2, 3), 1), {}, PLANES[:3], (F16,)),
    (nd.avg_pool2d, (3, 2, 1), {"nan": "omit"}, PLANES[:3], (F16,)),
    (nd.adaptive_max_pool2d, (1,), {}, [(1, 3), *PLANES, (72, 64)], (F16, F32)),
    (nd.adaptive_avg_pool2d, (1,), {}, [(1, 3), *PLANES, (72, 64)], (F16, F64)),
    (nd.adaptive_max_pool2d, ((3, 5),), {}, [(2, 3), *PLANES], (F16, F32)),
    (nd.adaptive_avg_pool2d, ((6, 3),), {}, [(2, 2), *PLANES], (F16, F32)),
    (nd.max_pool3d, (3, 2, 1), {}, VOLUMES, (F16,)),
    (nd.avg_pool3d, ((2, 3, 2), (1, 2, 2), (1, 1, 0)), {}, VOLUMES, (F32,)),
    (nd.adaptive_max_pool3d, ((2, 4, 2),), {}, VOLUMES, (F32,)),
    (nd.adaptive_avg_pool3d, ((2, 4, 2),), {}, VOLUMES, (BF16,)),
    (nd.avg_pool1d, (5, 4), {}, LINES, (F16,)),
    (nd.max_pool1d, (3, 2, 1), {}, LINES, (F32,)),
    (nd.min_pool1d, (24, 8, 8), {}, LINES, (F16,)),
    (nd.adaptive_avg_pool1d, (5,), {}, LINES, (F32,)),
]
# (channels last, batch, channels): odd plane counts, and channels that make partial slabs and narrow packs.
BATCHES = {"first": [(False, 1, 1), (False, 3, 3)], "last": [(True, 2, 24), (True, 1, 3)]}


def cases(pool, dtype, layout):
    function, args, kwargs, sizes, _ = pool
    for size, (last, batch, channels) in product(sizes, BATCHES[layout]):
        yield Case(function, (batch, channels, *size), args, kwargs, dtype, last)


def accepted(case):
    """Each (strategy, tuning, check) with a launch of its own."""
    x = case.arrange(np.empty(case.shape, case.dtype))
    job = job_of(case.function, x, case.args, case.kwargs)
    problem, floats = job.squeezed, job.gradient_problem
    checks = {
        ("check_values", ()): Task(problem, keep_taps=case.function is nd.darknet.maxpool_forward),
        ("check_gradient", ()): Task(floats, backward=True),
        ("check_gradient", (("deterministic", True),)): Task(floats, backward=True, deterministic=True),
    }
    if not case.average:
        checks["check_indices", ()] = Task(problem, keep_taps=True)
    if problem.outer == 1:
        checks["check_gradient", (("accumulate", True),)] = Task(floats, backward=True, accumulate=True)
    seen = set()
    for strategy, tuning, (check, task) in product(plan.REGISTRY, (Tuning(), CRAMPED), checks.items()):
        launch = strategy.launch(task, TINY_DEVICE, tuning)
        # Each of the sweeps' kernels is a compile, and test_sweeps.py has their cases.
        is_wanted = launch and (
            not launch.steps
            or (tuning != CRAMPED and case.shape[-1] in (8, 9, 16) and (launch.adds_to_sums or not check[1]))
        )
        if is_wanted and launch.identity not in seen:
            seen.add(launch.identity)
            yield strategy, tuning, check


# Between them these reach every strategy. The others are slow tests.
QUICK = {
    "max_pool2d(3,2,1)-float16",
    "min_pool2d(5,1,2)-float16",
    "avg_pool2d(3,1,1)-float32",
    "lp_pool(3,(2,3),1)-float16",
    "adaptive_max_pool2d(1,)-float16",
    "adaptive_avg_pool2d((6,3),)-float32",
}


def group(pool, dtype, layout):
    name = f"{pool[0].__name__}{pool[1]}-{np.dtype(dtype)}".replace(" ", "")
    return pytest.param(pool, dtype, layout, id=f"{name}-{layout}", marks=() if name in QUICK else pytest.mark.slow)


GROUPS = [
    group(pool, dtype, layout)
    for pool in POOLS
    for dtype in pool[-1]
    for layout in BATCHES
    if layout == "first" or pool[0] is not nd.darknet.maxpool_forward
]


@pytest.mark.parametrize("cuda", TUNED_CUDA)
@pytest.mark.parametrize(("pool", "dtype", "layout"), GROUPS)
def test_every_strategy_matches_the_mirror(cuda, pool, dtype, layout):
    for seed, case in enumerate(cases(pool, dtype, layout)):
        mirrored = Mirrored(case, seed)
        for strategy, tuning, (check, options) in accepted(case):
            with forced(cuda, plan.Planner, strategy, plan.DIRECT, tuning):
                try:
                    getattr(mirrored, check)(cuda, **dict(options))
                except Exception as error:
                    error.add_note(f"{strategy.name}, {'cramped' if tuning == CRAMPED else 'default'} tuning, {case}")
                    raise


@pytest.mark.parametrize(
    "is_chosen", [lambda group: "float16" in group.id, lambda group: not group.marks], ids=["16-bit", "quick"]
)
def test_some_cases_alone_reach_every_strategy(is_chosen):
    uses = Counter(
        strategy.name
        for group in filter(is_chosen, GROUPS)
        for case in cases(*group.values)
        for strategy, *_ in accepted(case)
    )
    classic = [
        strategy for strategy in plan.REGISTRY if not (strategy.takes <= RANKINGS or "statistic" in strategy.name)
    ]
    assert [strategy.name for strategy in classic if uses[strategy.name] < 5] == []
