"""When a sweep takes its windows' cores from digests, and the launch that makes those."""

from dataclasses import replace
from math import isqrt

from ndpool.model.geometry import ceil_div
from ndpool.model.repeats import shortened

from ..compiling import Kernel
from ..kernels.digests import Digested, digest_channels
from ..kernels.sweep import Sweep
from ..settings import RunTime
from ..task import Launch, launch_of, step_cost
from .passes import Pass, allowance
from .states import bytes_of, partial_dtypes


def digested(own: Pass, sweep: Sweep) -> Digested | None:
    """None unless that saves much. The lanes must be the channels of one strand, and all its sources be there."""
    direction, tuning, targets, backward = own.direction, own.tuning, sweep.targets.value, own.task.backward
    if targets < direction.targets and not own.band:
        return None
    axis, (stride, period, _) = shortened(direction.axis)[0].padded, direction.strands
    sources, walked, strands = (axis.count, axis.size, period) if backward else (axis.size, axis.count, axis.dilation)
    window = min(axis.taps * axis.den // stride if backward else axis.taps, sources // strands)
    block = sweep.block.value
    if block >= ceil_div(targets if own.band else walked, own.strands):
        block = ceil_div(own.band or walked, own.strands)  # a short last band is judged as the others are
    if window < tuning.digested_sources or walked * window < tuning.rereadings * block * sources:
        return None
    state_bytes, (lines, _, vectors) = sweep.lanes * bytes_of(partial_dtypes(own.task)), sweep.grid
    # The root takes the least time. But a padded axis can be several times the array, and a state several times a cell.
    room = max(allowance(own.task), tuning.suffix_bytes)
    digest = max(isqrt(window), ceil_div(lines.value * vectors.value * sources * state_bytes, room))
    if 2 * digest > window:
        return None
    cached = max(tuning.near_suffix_bytes // state_bytes, tuning.digests_per_block * digest)
    sweep = replace(sweep, block=RunTime(min(sweep.block.value, cached)))
    digests = ceil_div(sources, digest * strands) * strands
    return Digested(**vars(sweep), digest=RunTime(digest), digests=RunTime(digests), digest_bytes=RunTime(state_bytes))


def digesting(own: Pass, launch: Launch) -> tuple[Launch, int] | None:
    """What must go before it, which is the same for every band, and the bytes that that writes."""
    if not isinstance(sweep := launch.kernel.settings, Digested):
        return None
    (lines, _, vectors), digests, digest = sweep.grid, sweep.digests.value, sweep.digest.value
    piece = ceil_div(own.tuning.stage_bytes, sweep.width.value * digest)
    grid, unused = (lines, RunTime(ceil_div(digests, piece)), vectors), RunTime(0)
    sweep = replace(sweep, grid=grid, piece=RunTime(piece), pitches=(sweep.pitches[0], unused))
    sweep = replace(sweep, piece_sources=unused, block=unused, targets=unused)
    kernel = Kernel(digest_channels, (*launch.kernel.dtypes[: sweep.sources], "uint8"), sweep)
    made = lines.value * vectors.value * digests * sweep.digest_bytes.value
    elements = lines.value * sweep.width.value * digests * digest
    return launch_of(kernel, 0, made * digest, elements * step_cost(own.task)), made
