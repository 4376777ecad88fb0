"""With ndpool as their kernels, PyTorch's functions give what they gave, errors included."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import ndpool as nd
from ndpool.torch import disable, enable, gate
from tests.support.processes import script

from .checkpointing import CHECKPOINT_CASES, assert_checkpointed
from .comparing import assert_same_outcome, at_any_size, outcome, random_call
from .test_replace_pools import TRANSFORMS, network

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
KINDS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
NAMES = [f"{kind}{rank}d" for kind in KINDS for rank in (1, 2, 3)]


@pytest.fixture(autouse=True)
def _off_afterwards():
    threads = torch.get_num_threads()
    yield
    disable()
    torch.set_num_threads(threads)


@pytest.fixture(params=["with a compiler", "without one"])
def _either_way(request, monkeypatch):
    if request.param == "without one":
        monkeypatch.setattr(gate, "library", lambda: None)


@pytest.fixture(
    params=["numpy", pytest.param("numba", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def device(request, monkeypatch):
    """Forcing a backend turns off handing back by size. The variable reaches autograd's threads too."""
    if request.param == "cuda" and (nd.backends()["cuda"] or not torch.cuda.is_available()):
        pytest.skip("needs a GPU, CuPy and a CUDA build of PyTorch")
    monkeypatch.setenv("NDPOOL_BACKEND", request.param)
    return "cuda" if request.param == "cuda" else "cpu"


def served_with_the_same_outcome(function, x, trains, **tolerances):
    expected = outcome(function, x, trains)
    with enable() as enabled:
        assert_same_outcome(outcome(function, x, trains), expected, **tolerances)
    return enabled.served > 0


def calling(name, args, kwargs):
    return lambda x: getattr(F, name)(x, *args, **kwargs)


def test_random_calls_in_any_memory_order(device):
    served = 0
    for seed in range(120):
        case, x = random_call(seed)
        function = calling(
            case.function.__name__, case.args, case.kwargs | ({} if case.average else {"return_indices": seed % 4 == 0})
        )
        served += sum(served_with_the_same_outcome(function, x.to(device), trains) for trains in (False, True))
    assert served > 200


def op_infos(name):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return [entry for entry in op_db if entry.name == f"nn.functional.{name}"]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_pytorchs_samples_and_error_inputs(device, name):
    torch.manual_seed(0)
    (entry,) = op_infos(name)
    samples = list(entry.sample_inputs(device, torch.float64))
    served = [
        served_with_the_same_outcome(calling(name, sample.args, sample.kwargs), sample.input, trains)
        for sample in samples
        for trains in (False, True)
    ]
    assert sum(served) >= sum(sample.input.numel() > 0 for sample in samples) * 1.5
    with enable():
        for error in entry.error_inputs(device):
            with pytest.raises(error.error_type, match=error.error_regex):
                calling(name, error.sample_input.args, error.sample_input.kwargs)(error.sample_input.input)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int64, torch.bool], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_dtypes_and_refusals_are_pytorchs(name, dtype):
    x = torch.randint(2, (2, 3, *(4,) * int(name[-2]))).to(dtype)
    with nd.use_backend("numpy"):
        for args in [(2,), (5,), (2, 1, 2), ((2,) * 4,), (0,)]:
            served_with_the_same_outcome(calling(name, args, {}), x, False, atol=0.01, rtol=0)


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms(transform):
    model, x = network(), torch.randn(2, 3, 20, 21)
    expected = transform(model, x)
    with at_any_size(), enable():
        torch.testing.assert_close(transform(model, x), expected)


def test_compile_inference_mode_second_derivatives_and_subclasses():
    from monai.data import MetaTensor

    model, x = network().double(), torch.randn(1, 3, 8, 9, dtype=torch.float64, requires_grad=True)
    expected = model(x)
    with at_any_size(), enable() as enabled:
        with torch.inference_mode():
            torch.testing.assert_close(model(x), expected)
        assert (enabled.served, enabled.handed_back) == (6, 0)
        assert torch.autograd.gradgradcheck(model, x, fast_mode=True)
        torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), expected)
        assert model(MetaTensor(x.detach(), meta={"patient": 7})).meta["patient"] == 7


@pytest.mark.usefixtures("_either_way")
def test_size_decides_and_each_call_is_counted_once():
    small, large = torch.ones(1, 2, 8, 8), torch.ones(8, 16, 128, 128)
    with enable() as enabled:
        for _ in range(2):
            F.max_pool2d(small, 2), F.avg_pool1d(small[0], 2), F.adaptive_avg_pool2d(small, 1)
        assert (enabled.served, enabled.handed_back) == (0, 6)
        F.max_pool2d(large, 2), F.avg_pool2d(large, 3, 1)
    F.max_pool2d(large, 2)
    assert (enabled.served, enabled.handed_back) == (2, 6)


@pytest.mark.usefixtures("_either_way")
def test_a_call_that_was_handed_back_is_asked_about_again_when_that_could_change():
    x = torch.ones(1, 16, 64, 64)
    with enable() as enabled:
        for threads, served in [(16, 0), (16, 0), (1, 1), (16, 1)]:
            torch.set_num_threads(threads)
            F.avg_pool2d(x, 3, 1)
            assert enabled.served == served
        with nd.use_backend("numpy"):
            F.avg_pool2d(x, 3, 1)
        assert enabled.served == 2


@pytest.mark.usefixtures("_either_way")
def test_nesting_and_disabling():
    def registered():
        return torch._C._dispatch_dump_table("aten::avg_pool2d"), torch._C._dispatch_dump_table("aten::max_pool2d")

    before, x = registered(), torch.ones(1, 4, 4)
    outer = enable()
    with enable() as inner:
        F.avg_pool2d(x, 2)
    F.avg_pool2d(x, 2)
    assert (inner.handed_back, outer.handed_back) == (1, 2)
    with enable():
        disable()
        assert registered() == before
    assert registered() == before


def test_it_prints_nothing_and_leaves_cleanly():
    code = """
        import os, sys, ndpool, torch
        os.dup2(1, 2)
        for _ in range(2):
            ndpool.torch.disable()
            enabled = ndpool.torch.enable()
        torch.nn.functional.max_pool2d(torch.ones(8, 16, 64, 64), 3)
        print(enabled.served)
    """
    assert script(code) == "1\n"


def test_without_numba_everything_is_handed_back(monkeypatch):
    monkeypatch.setattr(nd.engine.dispatch, "load", lambda name: "not installed")
    with enable() as enabled:
        F.max_pool2d(torch.ones(8, 16, 128, 128), 2)
    assert (enabled.served, enabled.handed_back) == (0, 1)


def test_pytorchs_thread_limit_holds(monkeypatch):
    from ndpool.engine.numba import threads

    seen, run = [], threads.run
    monkeypatch.setattr(threads, "run", lambda kernel, count, *rest: seen.append(count) or run(kernel, count, *rest))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setenv("NDPOOL_NUM_THREADS", "7")
    with enable():
        F.max_pool2d(torch.ones(8, 16, 128, 128, requires_grad=True), 2).sum().backward()
    assert seen == [3, 3]


def test_an_old_pytorch(monkeypatch):
    monkeypatch.delattr(torch.library, "get_kernel", raising=False)
    with pytest.raises(RuntimeError, match=r"needs PyTorch 2\.9"):
        enable()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool3d", "max_pool3d"])
def test_gradients_that_pytorch_refuses_to_make_deterministic(name):
    if nd.backends()["cuda"] or not torch.cuda.is_available():
        pytest.skip("needs a GPU, CuPy and a CUDA build of PyTorch")
    function, x = (
        partial(outcome, calling(name, (3,), {}), trains=True),
        torch.randn(2, 3, 7, 8, 10).flatten(0, int(name[-2] == "2")),
    )
    torch.use_deterministic_algorithms(True)
    try:
        with enable():
            first, second = function(x.cuda()), function(x.cuda())
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(first[1][0], second[1][0])
    torch.testing.assert_close(first, function(x), check_device=False)


@pytest.mark.gpu
def test_a_training_step_is_captured_on_a_side_stream():
    if nd.backends()["cuda"] or not torch.cuda.is_available():
        pytest.skip("needs a GPU, CuPy and a CUDA build of PyTorch")

    def step():
        leaf = x.detach().requires_grad_()
        y = F.max_pool2d(leaf, 3, 2, 1)
        return y.detach(), torch.autograd.grad(y, leaf, y.detach())[0]

    x, side, graph = torch.zeros(4, 8, 33, 33, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with at_any_size(), enable() as enabled:
        with torch.cuda.stream(side):
            step()
        with torch.cuda.graph(graph, stream=side):
            captured = step()
    x.normal_()
    graph.replay()
    assert enabled.served >= 2
    torch.testing.assert_close(captured, step())


@CHECKPOINT_CASES
def test_a_checkpoint_may_be_recomputed_where_it_would_not_be_served(pool, kind, backward_under):
    with at_any_size():
        assert_checkpointed(pool, pool, nd.torch.enable, kind, backward_under)
