"""ROI align."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

import ndpool as nd
from ndpool.engine.dispatch import use_reference
from tests.support.guarded import guarded_kernels
from tests.support.mirror import CPU, FLOATS, Target, assert_close, assert_identical, channels_last, host

SIZES = [(37,), (13, 19), (5, 9, 7)]


def boxes_in(rng, images, sizes, count):
    """Small and large, and some empty, reversed, or partly or wholly outside."""
    low = rng.uniform(-0.4, 1.1, (count, len(sizes))) * sizes[::-1]
    extents = rng.choice([0, -0.4, 0.05, 0.5, 0.5, 1.5], low.shape) * rng.random(low.shape) * sizes[::-1]
    return np.column_stack([rng.integers(0, images, count), low, low + extents]).astype(np.float32)


def align(target, x, boxes, *args, **kwargs):
    return host(nd.roi_align(target.put(x), target.put(boxes), *args, **kwargs))


def check(target, seed, dtype, sizes, channels, is_last):
    rng, arrange = np.random.default_rng(seed), channels_last if is_last else np.asarray
    x, boxes = arrange(rng.normal(size=(2, channels, *sizes)).astype(dtype)), boxes_in(rng, 2, sizes, 12)
    x[1, 0].flat[[3, -1]] = np.nan, np.inf
    for samples, aligned in (-1, True), (0, False), (3, True):
        args = tuple(rng.integers(1, 10 if len(sizes) < 3 else 4, len(sizes)).tolist()), 0.9, samples, aligned
        with use_reference():
            (y, pullback), magnitude = (
                nd.vjp(nd.roi_align, x, boxes, *args),
                nd.roi_align(abs(x.astype("f8")), boxes, *args),
            )
        actual, own = nd.vjp(nd.roi_align, target.put(x), target.put(boxes), *args)
        assert_close(actual, y, magnitude)
        assert np.moveaxis(host(actual), 1, -1 if is_last else 1).flags.c_contiguous
        dy, before = arrange(rng.normal(size=y.shape).astype(dtype)), arrange(rng.normal(size=x.shape).astype(dtype))
        magnitude = pullback(abs(dy)).astype("f8")
        assert_close(own(target.put(dy)), pullback(dy), magnitude)
        added = own(target.put(dy), out=target.put(before.copy("K")), accumulate=True, deterministic=True)
        assert_close(added, pullback(dy, out=before.copy("K"), accumulate=True), magnitude + abs(before.astype("f8")))


@pytest.mark.parametrize("is_last", [False, True], ids=["first", "last"])
def test_every_backend_matches_the_mirror(backend, is_last):
    check(backend, 0, np.float32, SIZES[1], 10, is_last)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "sizes", "channels", "is_last"),
    [
        (FLOATS[1], SIZES[0], 19, True),
        (FLOATS[2], SIZES[2], 3, False),
        (FLOATS[3], SIZES[2], 1, False),
        (FLOATS[3], SIZES[0], 9, False),
    ],
)
def test_every_rank_and_dtype_matches_the_mirror(backend, dtype, sizes, channels, is_last):
    check(backend, 1, dtype, sizes, channels, is_last)


@pytest.mark.linux
@pytest.mark.parametrize("is_last", [False, True], ids=["first", "last"])
def test_the_compiled_kernels_stay_within_their_arrays(is_last):
    with Target("numba").active() as numba, guarded_kernels():
        check(numba, 2, np.float32, SIZES[1], 10, is_last)


@pytest.mark.parametrize("is_last", [False, True], ids=["first", "last"])
def test_the_bits_do_not_depend_on_the_threads(is_last, monkeypatch):
    rng, results = np.random.default_rng(0), []
    x, boxes = rng.normal(size=(1, 10, 150, 130)).astype("f4"), boxes_in(rng, 1, (150, 130), 500)
    for backend, threads in ("numpy", "1"), ("numba", "1"), ("numba", "7"):
        monkeypatch.setenv("NDPOOL_NUM_THREADS", threads)
        with nd.use_backend(backend):
            y, pullback = nd.vjp(nd.roi_align, channels_last(x) if is_last else x, boxes, 7)
            results.append((y, pullback(y)))
    for expected, on_one, on_many in zip(*results, strict=True):
        np.testing.assert_allclose(on_one, expected, atol=1e-5)
        assert_identical(on_many, on_one)


RECORDED = json.loads((Path(__file__).parents[1] / "torchvision-cases.json").read_text())


@pytest.mark.parametrize("case", RECORDED["cases"], ids=lambda case: f"{case['sampling_ratio']}-{case['aligned']}")
def test_awkward_boxes_give_what_torchvision_gave(target, case):
    x, boxes = (np.array(RECORDED[name], np.float32) for name in ("input", "boxes"))
    y = align(target, x, boxes, (2, 3), 0.5, case["sampling_ratio"], case["aligned"])
    # Its CPU kernel raises for a negative number of samples. Its rule, and its CUDA kernel, take none.
    np.testing.assert_allclose(y.reshape(len(boxes), -1), [own or [0] * 6 for own in case["output"]], atol=2e-5)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("samples", [0, 2])
def test_it_agrees_with_onnxruntime(target, samples, aligned):
    pytest.importorskip("onnxruntime")
    from benchmarks.onnx_peer import onnx_roi_align

    rng = np.random.default_rng(samples)
    x, boxes = rng.normal(size=(2, 3, 25, 31)).astype("f4"), boxes_in(rng, 2, (100, 124), 40)
    boxes[:, 3:] = np.maximum(boxes[:, 3:], boxes[:, 1:3] + 0.1)
    expected = onnx_roi_align(x, boxes, (3, 4), 0.25, samples, aligned, 1)()
    np.testing.assert_allclose(align(target, x, boxes, (3, 4), 0.25, samples, aligned), expected, atol=2e-5)


@pytest.mark.slow
def test_onnxs_own_cases(target):
    onnx = pytest.importorskip("onnx")
    importlib.import_module("onnx.backend.test.case.node.roialign")
    cases = [case for case in onnx.backend.test.case.node._NodeTestCases if "roialign_aligned" in case.name]
    assert len(cases) == 2
    for case in cases:
        given = {own.name: onnx.helper.get_attribute_value(own) for own in case.model.graph.node[0].attribute}
        (x, corners, images), (expected,) = case.data_sets[0]
        args = (given["output_height"], given["output_width"]), given["spatial_scale"], given["sampling_ratio"]
        y = align(
            target,
            x,
            np.column_stack([images, corners]),
            *args,
            given["coordinate_transformation_mode"] == b"half_pixel",
        )
        np.testing.assert_allclose(y, expected, case.rtol, case.atol)


@pytest.mark.gpu
@pytest.mark.parametrize("samples", [-1, 2])
def test_it_agrees_with_torchvision_on_a_gpu(samples):
    with Target("cuda", True).active():
        import torch

        if not importlib.util.find_spec("torchvision"):
            pytest.xfail("torchvision is not installed")
        from torchvision.ops import roi_align

        x = torch.randn(2, 70, 50, 76, dtype=torch.float64, device="cuda", requires_grad=True)
        boxes = torch.tensor(boxes_in(np.random.default_rng(0), 2, (200, 304), 300)).to(x.detach())
        results = [function(x, boxes, 7, 0.25, samples, True) for function in (nd.roi_align, roi_align)]
        torch.testing.assert_close(*([y, *torch.autograd.grad(y.sin().sum(), x)] for y in results))


@pytest.mark.parametrize("sizes", [(6,), (4, 5), (3, 2, 4)])
def test_the_mirrors_gradient_agrees_with_finite_differences(sizes):
    rng = np.random.default_rng(0)
    x, boxes = rng.normal(size=(2, 1, *sizes)), boxes_in(rng, 2, sizes, 6)
    with use_reference():
        y, pullback = nd.vjp(nd.roi_align, x, boxes, 2)
        dy = rng.normal(size=y.shape)
        expected = [
            ((nd.roi_align(x + step, boxes, 2) - y) * dy).sum() for step in np.eye(x.size).reshape(-1, *x.shape)
        ]
    np.testing.assert_allclose(pullback(dy).ravel(), expected, atol=1e-12)


def test_a_volumes_corners_have_the_last_axis_first(target):
    z, y, x = np.indices((4, 6, 8))
    assert align(target, (100.0 * z + 10 * y + x)[None, None], np.array([[0, 5, 3, 1, 7, 5, 3]]), 1).item() == 246


ONES = np.ones((2, 10, 13, 19), np.float32)


def test_no_boxes_give_an_empty_result(target):
    for boxes in target.put(np.zeros((0, 5))), [], [[], []]:
        y, pullback = nd.vjp(nd.roi_align, target.put(ONES), boxes, 7)
        assert y.shape == (0, 10, 7, 7)
        assert_identical(pullback(y), 0 * ONES)


def test_a_vast_box_is_sampled_only_where_it_meets_the_image(backend):
    boxes = np.array(
        [[0, -1e30, -1e30, 1e30, 1e30], [1, 0, 0, 1e30, 1], [1, 3e38, 0, 3e38, 1], [0, -8e6, 0, 8e6, 1]], "f4"
    )
    y, pullback = nd.vjp(nd.roi_align, backend.put(ONES), backend.put(boxes), (1, 2))
    np.testing.assert_allclose(host(y)[:, 0, 0], [[0, 0], [19 / 5e29, 0], [0, 0], [1 / 8e6, 19 / 8e6]], 1e-5, 1e-45)
    for deterministic in (False, True):
        dx = pullback(backend.put(np.ones(y.shape, "f4")), deterministic=deterministic)
        np.testing.assert_allclose(host(dx).sum((1, 2, 3)), [200 / 8e6, 190 / 5e29], 1e-5)


@pytest.mark.parametrize(
    ("box", "words"),
    [
        ([2, 0, 0, 5, 5], "names none of the 2 images"),
        ([-1, 0, 0, 5, 5], "names none"),
        ([np.nan, 0, 0, 5, 5], "names none"),
        ([0, 0, np.nan, 5, 5], "is not finite"),
        ([0, 0, 0, -np.inf, 5], "is not finite"),
        ([0, -3e38, 0, 3e38, 5], "is not finite"),
    ],
)
def test_a_wrong_box_raises_on_the_cpu_and_gives_zeros_on_a_gpu(target, box, words):
    boxes, out = np.array([[1, 0, 0, 4, 4], box], "f4"), target.put(np.full((2, 10, 1, 1), 7, "f4"))
    if not target.backend.startswith("cuda"):
        with pytest.raises(ValueError, match=r"boxes\[1\] = .*" + words):
            nd.roi_align(ONES, boxes, 1, out=out)
        assert (out == 7).all()
        return
    y, pullback = nd.vjp(nd.roi_align, target.put(ONES), target.put(boxes), 1, out=out)
    assert host(y)[:, 0].ravel().tolist() == [1, 0]
    for deterministic in (False, True):
        assert host(pullback(target.put(np.ones((2, 10, 1, 1), "f4")), deterministic=deterministic)).sum() == 10


@pytest.mark.parametrize("cpu", CPU)
def test_arrays_as_people_hold_them(cpu):
    x, boxes = (
        np.random.default_rng(0).random(ONES.shape, "f4"),
        np.array([[0, 1, 2, 9, 8], [1, 0, 0, 3, 12], [1, 4, 4, 18, 9]]),
    )
    with cpu.active():
        expected = nd.roi_align(x, boxes.astype("f4"), 3)
        for own, held in [
            (x, boxes.tolist()),
            (x, [boxes[:1, 1:].astype("u1"), boxes[1:, 1:].tolist()]),
            (x.astype(">f4"), np.asfortranarray(boxes, ">f8")),
            (np.asfortranarray(x), boxes[::-1].copy()[::-1]),
            (x.transpose(2, 3, 0, 1).copy().transpose(2, 3, 0, 1), boxes),
        ]:
            np.testing.assert_allclose(nd.roi_align(own, boxes=held, output_size=[np.int8(3)]), expected, 1e-6)
        assert "channels last\n" in nd.explain(nd.roi_align, channels_last(x), boxes, 3)


@pytest.mark.parametrize(
    ("x", "boxes", "args", "kind", "words"),
    [
        (ONES[0, 0], [], (1,), ValueError, "one to three pooled axes"),
        (ONES.astype("u1"), [], (1,), TypeError, "dtype uint8"),
        (ONES[:, :, :0], [], (1,), ValueError, "empty axis"),
        (ONES, np.zeros((3, 4)), (1,), ValueError, r"an array of shape \(K, 5\).* shape \(3, 4\)"),
        (ONES, [np.zeros((3, 4)), np.zeros((3, 5))], (1,), ValueError, "different widths"),
        (ONES, None, (1,), TypeError, "boxes must be an array"),
        (ONES, np.zeros((3, 5), complex), (1,), TypeError, "dtype complex"),
        (ONES, [], ((1, 2, 3),), ValueError, "output_size"),
        (ONES, [], (0,), ValueError, "output_size"),
        (ONES, [], (1, np.inf), ValueError, "spatial_scale"),
        (ONES, [], (1, 1, 10**6), ValueError, "sampling_ratio"),
        (np.ma.masked_array(ONES), [], (1,), TypeError, "takes no numpy MaskedArray"),
    ],
)
def test_mistakes(x, boxes, args, kind, words):
    with pytest.raises(kind, match=words):
        nd.roi_align(x, boxes, *args)
