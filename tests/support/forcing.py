"""Makes a backend use one strategy, and checks that it did."""

from contextlib import contextmanager
from unittest import mock


@contextmanager
def forced(target, planner_type, strategy, fallbacks, tuning):
    """`fallbacks` run the steps that the strategy is not for, such as the forward pass before a gradient."""
    planner, chosen = planner_type((strategy._replace(defers=None), *fallbacks), tuning), []
    choose = planner.plan

    def noting(*task):
        plan = choose(*task)
        chosen.append(plan.strategy.name)
        return plan

    planner.plan = noting
    with target.active(planner):
        yield
    assert strategy.name in chosen


@contextmanager
def must_launch(name):
    """That kernel of numba's."""
    from ndpool.engine.numba import BACKEND

    with mock.patch.object(BACKEND, "_launch", wraps=BACKEND._launch) as launching:
        yield
    launches = [call.args[0] for call in launching.call_args_list]
    assert name in {launch.kernel.write.__name__ for launch in launches if hasattr(launch, "kernel")}
