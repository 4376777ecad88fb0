"""The rules for skipping."""

import shutil

import pytest

from benchmarks import ROOT
from tests.support.processes import python

CASES = """
import pytest

def test_expected_failure():
    pytest.xfail("too little memory")

@pytest.mark.emulated
def test_for_linux():
    raise AssertionError

def test_skipped():
    pytest.skip("for no good reason")
"""


def test_only_excused_skips_pass(tmp_path):
    shutil.copytree(ROOT / "tests/support", tmp_path / "tests/support")
    for name in ("tests/__init__.py", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "tests/conftest.py").write_text(
        (ROOT / "tests/conftest.py").read_text().replace("sys.platform", "'darwin'")
    )
    (tmp_path / "tests/test_cases.py").write_text(CASES)
    with pytest.raises(AssertionError, match="1 failed, 1 skipped, 1 xfailed"):
        python("-m", "pytest", "--no-skips", "-p", "no:cacheprovider", cwd=tmp_path)
