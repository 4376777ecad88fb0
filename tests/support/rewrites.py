"""For tests of the problems that numba runs as other problems."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from ndpool.engine import numba
from ndpool.engine.numba.rewrites import lines, summaries

from .guarded import guarded_kernels
from .statistics import draw


@contextmanager
def rewrites_taken():
    """The words of those that long lines take, chosen anew and run with guarded kernels."""
    taken = []

    def recording(owner, name):
        def choose(*arguments):
            rewrite = getattr(lines, name).__wrapped__(*arguments)
            taken.extend([rewrite.words] if rewrite else [])
            return rewrite

        return mock.patch.object(owner, name, choose)

    with recording(numba, "rewrite_for"), recording(summaries, "by_strands"), guarded_kernels():
        yield taken


@contextmanager
def must_go(words):
    with rewrites_taken() as taken:
        yield
    assert any(words in own for own in taken)


def random_lines(kind, is_wanted, suits=lambda job: True, count=4):
    """Statistics over one axis, which is_wanted(axis) chooses."""
    rng, cases = np.random.default_rng(0), []
    while len(cases) < count:
        if is_wanted((case := draw(rng, kind, rank=1)).job.problem.axes[0]) and suits(case.job):
            cases.append(case)
    return cases
