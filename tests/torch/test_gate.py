"""A call that was handed back once does not enter Python again, and enable() does without that if it must."""

import shutil

import pytest
import torch
import torch.nn.functional as F

from ndpool.torch import costs, enable, gate
from ndpool.torch.declined import Declined
from tests.support.processes import script

from .comparing import assert_same_outcome, outcome, random_call

pytestmark = pytest.mark.linux


@pytest.fixture
def asked(monkeypatch):
    """The inputs of the calls that reach a kernel in Python."""
    inputs, has = [], Declined.has
    monkeypatch.setattr(Declined, "has", lambda self, x, rest: inputs.append(x) or has(self, x, rest))
    return inputs


@pytest.mark.parametrize("trains", [False, True])
def test_a_repeated_call_gives_pytorchs_outcome_without_python(asked, trains, monkeypatch):
    monkeypatch.setattr(costs, "is_worth_it", lambda *_: False)
    calls = [
        (lambda x, case=case: getattr(F, case.function.__name__)(x, *case.args, **case.kwargs), x)
        for case, x in map(random_call, range(60))
    ]
    expected = [outcome(function, x, trains) for function, x in calls]
    with enable() as enabled:
        for (function, x), wanted in zip(calls, expected, strict=True):
            outcome(function, x, trains)
            asked.clear()
            assert_same_outcome(outcome(function, x, trains), wanted, atol=0, rtol=0)
            assert not asked
    assert enabled.handed_back >= 100


def test_python_is_asked_about_each_call_that_differs(asked):
    x = torch.ones(2, 4, 8, 8)
    inputs = [x, x[:1], x.double(), x.transpose(2, 3), x.clone().requires_grad_()]
    calls = [(each, 2) for each in inputs] + [(x, 3), (x, 2, 1), (x, 2, 2, 1), (x, 2, 2, 0, True)]
    with enable():
        for call in calls * 2:
            F.avg_pool2d(*call)
    assert len(asked) == len(calls)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_errors_and_tensors_without_plain_sizes_pass_through():
    x = torch.ones(1, 4, 8, 8)
    others = [x.to_sparse(), x.to_mkldnn(), x.to("meta"), torch.nested.nested_tensor([x[0], x[0, :, 1:]])]

    def outcomes():
        results = [outcome(lambda x: F.max_pool2d(x, 2).shape, each, False) for each in others]
        results.append(outcome(lambda x: F.max_pool2d(x, 9), x, False))
        return [str(result).splitlines()[0] for result in results]  # the rest lists the registered kernels

    expected = outcomes()
    with enable():
        assert outcomes() == outcomes() == expected


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Makes one that runs a shell command. Gives the number of its runs so far."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", str(tmp_path / "cxx"))

    def make(command):
        (tmp_path / "cxx").write_text(f'#!/bin/sh\necho >>"{tmp_path}/runs"\nfor out; do :; done\n{command}\n')
        (tmp_path / "cxx").chmod(0o755)
        return lambda: len((tmp_path / "runs").read_text())

    return make


def test_a_build_is_kept_for_its_own_source_and_pytorch(compiler, tmp_path, monkeypatch):
    runs, command = compiler('echo >"$out"'), str(tmp_path / "cxx")
    monkeypatch.setattr(gate, "SOURCE", shutil.copy(gate.SOURCE, tmp_path / "gate.cpp"))
    paths = {gate._built(command), gate._built(command)}
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    paths.add(gate._built(command))
    gate.SOURCE.write_text("// changed")
    paths.add(gate._built(command))
    assert len(paths) == runs() == 3


@pytest.mark.parametrize("command", ["echo too old >&2; exit 1", 'echo not a library >"$out"'])
def test_a_build_that_fails_is_tried_once(compiler, command):
    runs = compiler(command)
    assert [gate.library.__wrapped__(), gate.library.__wrapped__(), runs()] == [None, None, 1]


def test_without_a_compiler_or_a_place_to_build(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert gate.library.__wrapped__() is None
    monkeypatch.setenv("CXX", "")
    code = """
        import ndpool, torch
        with ndpool.torch.enable() as enabled:
            print(torch.nn.functional.max_pool1d(torch.tensor([[1.0, 4, 2, 3]]), 2).tolist(), enabled.handed_back)
    """
    assert script(code) == "[[4.0, 3.0]] 1\n"
