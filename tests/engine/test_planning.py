"""What no strategy lists is refused, and never run as something else."""

from dataclasses import dataclass

import numpy as np
import pytest

from ndpool.engine import dispatch, reference
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps, Mean


@dataclass(frozen=True)
class Median:
    keeps = Keeps.NOTHING

    def result_dtype(self, dtype):
        return dtype


def with_a_new_field(reduction):
    """As if its class had gained the field."""

    @dataclass(frozen=True)
    class Wider(type(reduction)):
        quantile: float | None = None

    return Wider


@pytest.fixture(params=["type", "extreme-field", "mean-field"])
def unknown(request, monkeypatch):
    if request.param == "type":
        return Median()
    reduction = Extreme() if request.param == "extreme-field" else Mean()
    monkeypatch.setattr(type(reduction), "__dataclass_fields__", with_a_new_field(reduction).__dataclass_fields__)
    monkeypatch.setattr(type(reduction), "quantile", None, raising=False)
    monkeypatch.setattr(type(reduction), "__eq__", lambda a, b: type(a) is type(b) and vars(a) == vars(b))
    vars(reduction)["quantile"] = 0.5
    return reduction


@pytest.mark.parametrize(
    "axis", [Axis(6, 2, 3, 3), Axis(6, 4, 1, 3), Axis(2**19, 1, 2**19, 2**19)], ids=["apart", "stride-1", "global"]
)
def test_an_unknown_reduction_raises(target, unknown, axis):
    backend, problem = (
        reference.BACKEND if target.backend == "reference" else dispatch.require(target.backend),
        Problem(1, (axis,), 1, unknown, "float32"),
    )
    x, y = (target.put(np.ones(shape, np.float32)) for shape in (problem.input_shape, problem.output_shape))
    with pytest.raises(NotImplementedError, match="takes"):
        backend.forward(problem, x, y, None)
    with pytest.raises(NotImplementedError, match="takes"):
        backend.backward(problem, y, None, x, False, False)
