"""What users saved with each release still opens, and gives what it gave then."""

import zipfile
from pathlib import Path

import pytest
import torch

import ndpool.torch
from ndpool.adapters.torch.encoding import TYPES

VERSIONS = sorted(Path(__file__).parent.glob("version*"))


def files(pattern):
    paths = [path for version in VERSIONS for path in sorted(version.glob(pattern))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


def check(model, path):
    x, expected = torch.load(path.with_name("results.pth"))[path.stem]
    with torch.no_grad():
        torch.testing.assert_close(model(x), expected, equal_nan=True)
    return x


@files("*.pt")
def test_whole_models_run_train_and_can_be_lowered_again(path):
    model = torch.load(path, weights_only=False)
    x = check(model, path).requires_grad_()
    assert torch.autograd.grad(model(x).sum(), x)[0].any()
    check(ndpool.convert.lower_torch(model, (x,)), path)


@files("*.pt2")
def test_exported_programs(path):
    check(torch.export.load(path).module(), path)


@files("functions.pt2")
def test_exported_programs_have_gradients(path):
    from .models import Functions

    x = torch.randn(2, 2, 10, 12, generator=torch.Generator().manual_seed(0), requires_grad=True)
    gradients = [
        torch.autograd.grad(sum(y.nansum() for y in model(x)), x)
        for model in (torch.export.load(path).module(), Functions())
    ]
    torch.testing.assert_close(*gradients)


def test_the_first_version_holds_every_operator_that_it_had():
    with zipfile.ZipFile(VERSIONS[0] / "gradients.pt2") as archive:
        text = b"".join(map(archive.read, archive.namelist()))
    for name in ("pool", "indices", "pool_backward", "unpool", "scatter", "pick"):
        assert f"ndpool.{name}.default".encode() in text


def test_no_name_that_an_exported_call_holds_is_ever_dropped():
    """Fields may be added, with defaults."""
    stored = {
        "Call": "windows operation indices operands",
        "Sliding": "dims kernel stride padding dilation ceil_mode modes",
        "Missing": "where nodata min_count fill",
        "Extreme": "minimum omit_nan floored missing ranked",
        "Mean": "count_padding divisor omit_nan missing weighted dtype",
        "Sum": "omit_nan missing",
        "Variance": "correction root omit_nan missing",
        "Quantile": "q method omit_nan missing",
        "Mode": "omit_nan missing",
        "Tally": "weighted q omit_nan missing",
        "Align": "boxes scale samples aligned",
    }
    assert [name for name, fields in stored.items() if not set(fields.split()) <= set(TYPES[name].__match_args__)] == []
