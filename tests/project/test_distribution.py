"""The wheel, its types, the example programs and the examples in the docs."""

import doctest
import importlib
import shutil
import zipfile
from textwrap import dedent

import pytest

from benchmarks import ROOT
from tests.support.processes import python, script


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    shutil.copytree(ROOT, folder / "tree", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    python("-m", "build", "--no-isolation", "--outdir", folder, cwd=folder / "tree")  # by way of the sdist
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_module_and_kernel(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
        shipped = {name for name in archive.namelist() if name.startswith("ndpool/")}
    modules = {path.relative_to(ROOT / "src").as_posix() for path in ROOT.glob("src/ndpool/**/*.py")}
    kernels = {f"ndpool/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("kernels/**/*.cu*")}
    assert shipped == modules | kernels | {"ndpool/py.typed", "ndpool/torch/gate.cpp"}
    code = "from ndpool.engine.cuda.source import KERNELS; print(KERNELS)"
    assert script(code, cwd=tmp_path, PYTHONPATH=tmp_path).strip() == str(tmp_path / "ndpool" / "kernels")


def test_types_follow_the_array(tmp_path):
    program = """
        from typing import Any, assert_type
        import numpy as np
        from numpy.typing import NDArray
        import ndpool

        class Mine:
            shape = (4, 4)

        assert_type(ndpool.max_pool2d(Mine(), 2), Mine)
        assert_type(ndpool.min_pool2d(Mine(), 2, return_indices=True), tuple[Mine, Mine])
        assert_type(ndpool.avg_pool1d([1.0, 2.0], 2), NDArray[Any])
        y, pullback = ndpool.vjp(ndpool.max_pool2d, Mine(), 2)
        assert_type(pullback(y, deterministic=True), Mine)
        ndpool.max_pool2d(np.ones(4), 2, nan="skip")  # type: ignore[call-overload]
        ndpool.avg_pool2d(np.ones(4), 2, strides=2)  # type: ignore[call-arg]
    """
    (tmp_path / "program.py").write_text(dedent(program))
    options = "--config-file", ROOT / "pyproject.toml", "--follow-imports=silent", "--cache-dir", tmp_path
    assert "Success" in python("-m", "mypy", *options, tmp_path / "program.py", MYPYPATH=ROOT / "src")


@pytest.mark.slow
def test_a_pretrained_network_with_its_pools_replaced():
    printed = python(ROOT / "examples/resnet.py")
    assert "logits agree" in printed
    assert "gradients agree" in printed


@pytest.mark.slow
def test_a_volume_larger_than_the_workers_memory(tmp_path):
    printed = python(
        ROOT / "examples/large_volume.py", "--folder", tmp_path, "--times", 1.05, "--picture", tmp_path / "p.png"
    )
    assert printed.count("agrees with pooling in memory") == 2
    assert "labels (74, 126, 151) -> (37, 63, 76), uint16" in printed
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_agrees_with_numpy_and_saves_a_picture(tmp_path):
    printed = python(ROOT / "examples/demo.py", "--out", tmp_path / "demo.png")
    assert printed.count("agrees (") == 4
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{page}.md"
            for page in ("interface", "semantics", "conversion", "integrations", "recipes", "architecture")
        ),
    ],
)
def test_examples_in_the_docs(page):
    text = (ROOT / page).read_text().replace("```", "")
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, {"__name__": __name__}, page, page, 0)
    )
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("module", ["ndpool", "ndpool.api.gradients", "ndpool.convert.regular", "ndpool.torch.layer"])
def test_examples_in_docstrings(module):
    result = doctest.testmod(importlib.import_module(module))
    assert result.attempted
    assert not result.failed
