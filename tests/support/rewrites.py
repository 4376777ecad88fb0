"""For tests of the problems that numba runs as other problems."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from ndpool.engine import numba

from .guarded import guarded_kernels
from .statistics import draw


@contextmanager
def must_call(name):
    """That function of the backend's, with guarded kernels."""
    with mock.patch.object(numba, name, wraps=getattr(numba, name)) as run, guarded_kernels():
        yield
    assert run.called


def random_lines(kind, is_wanted, suits=lambda job: True, count=4):
    """Statistics over one axis, which is_wanted(axis) chooses."""
    rng, cases = np.random.default_rng(0), []
    while len(cases) < count:
        if is_wanted((case := draw(rng, kind, rank=1)).job.problem.axes[0]) and suits(case.job):
            cases.append(case)
    return cases
