"""Makes a backend use one strategy, and checks that it did."""

from contextlib import contextmanager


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
