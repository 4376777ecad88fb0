import pytest

from tests.support.processes import python


@pytest.mark.emulated
@pytest.mark.nvrtc
def test_real_cupy_arrays_through_the_real_launch_module(tmp_path):
    assert python("-m", "tests.support.mocked_driver", CUPY_CACHE_DIR=tmp_path) == "passed\n"
