import pytest

from ndpool.engine.jobs import bordered


@pytest.fixture
def always(monkeypatch):
    """The CPU backends follow padding modes, however small the array."""
    for name in "LEAST_SPARED", "LEAST_GROWTH", "FEWEST_LINES", "SMALL_WINDOW":
        monkeypatch.setattr(bordered, name, 0)
