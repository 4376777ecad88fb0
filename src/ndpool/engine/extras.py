"""Says which extra to install when an optional package is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing_extra(*names: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        advice = f"install ndpool's {' or '.join(names)} extra, in a clone with: pip install '.[{names[0]}]'"
        raise ImportError(f"{str(error).strip()}; {advice}") from error
