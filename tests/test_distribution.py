"""The wheel, the demo and the examples in the docs."""

import doctest
import importlib
import shutil
import zipfile

import pytest

from benchmarks import ROOT

from .processes import python, script


def test_the_wheel_holds_every_module_and_kernel(tmp_path):
    tree, site = tmp_path / "tree", tmp_path / "site"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=tree)  # by way of the sdist
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        shipped = {name for name in wheel.namelist() if name.startswith("ndpool/")}
    modules = {path.relative_to(ROOT / "src").as_posix() for path in ROOT.glob("src/ndpool/**/*.py")}
    kernels = {f"ndpool/kernels/{path.name}" for path in ROOT.glob("kernels/*")}
    assert shipped == modules | kernels | {"ndpool/py.typed"}
    code = "from ndpool.backends.cuda.source import KERNELS; print(KERNELS)"
    assert script(code, cwd=tmp_path, PYTHONPATH=site).strip() == str(site / "ndpool" / "kernels")


def test_the_demo_agrees_with_the_mirror_and_saves_a_picture(tmp_path):
    printed = python(ROOT / "examples/demo.py", "--out", tmp_path / "demo.png")
    assert printed.count("agrees (") == 4
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("page", ["README.md", "docs/interface.md", "docs/conversion.md"])
def test_examples_in_the_docs(page):
    text = (ROOT / page).read_text().replace("```", "")
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, page, page, 0))
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("module", ["ndpool.functional", "ndpool.gradients", "ndpool.convert.regular"])
def test_examples_in_docstrings(module):
    result = doctest.testmod(importlib.import_module(module))
    assert result.attempted
    assert not result.failed
