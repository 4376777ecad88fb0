"""The structs that kernels take by value."""

import numpy as np

from ndpool.engine.cuda import structs
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean


def test_equal_structs_have_equal_bytes_whatever_their_memory_held():
    problem, seen = Problem(1, (Axis(8, 4, 2, 2),), 1, Mean(), "float64"), set()
    for litter in range(20):
        np.full(structs.geometry(problem, "int32", "float64").nbytes, litter, np.uint8)
        seen.add(structs.geometry(problem, "int32", "float64").tobytes())
    assert len(seen) == 1
