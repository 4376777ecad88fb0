"""Runs with_jax.py in a process of its own, where JAX can be given two devices and its threads meet no fork."""

from pathlib import Path

import pytest

import ndpool as nd
from tests.support.processes import python


def run(*options, **environment):
    file = Path(__file__).with_name("with_jax.py")
    assert (
        " passed"
        in python("-m", "pytest", "-q", "-p", "no:cacheprovider", file, *options, **environment).splitlines()[-1]
    )


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_the_cpu(marks):
    run("-m", marks, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=2)


@pytest.mark.gpu
def test_on_a_gpu():
    if reason := nd.backends()["cuda"]:
        pytest.skip(reason)
    run("-k", "not flax", JAX_PLATFORMS="cuda", XLA_PYTHON_CLIENT_PREALLOCATE="false")
