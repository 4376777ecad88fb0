"""JAX's arrays, concrete and under each of its transformations. test_jax.py runs this."""

import jax
import numpy as np
import pytest
from jax import numpy as jnp
from jax.test_util import check_grads

import ndpool as nd
from tests.adapters import statistic_calls
from tests.support.mirror import assert_close

X = np.random.default_rng(0).normal(size=(2, 3, 9, 10)).astype(np.float32)


def holed(x):
    return jnp.where(X > 0.7, jnp.nan, x)


CALLS = {
    "max": lambda x: nd.max_pool2d(x, 3, 2, 1),
    "avg-nhwc": lambda x: nd.avg_pool(x, 3, 2, "same", count_include_pad=False, axes=(1, 2)),
    "min-omit": lambda x: jnp.nan_to_num(nd.min_pool(holed(x), (2, 2), 1, nan="omit")),
    "avg-omit": lambda x: jnp.nan_to_num(nd.avg_pool1d(holed(x), 2, nan="omit")),
    "adaptive-max": lambda x: nd.adaptive_max_pool2d(x, (4, None), return_indices=True)[0],
    "l2.5": lambda x: nd.lp_pool(x, 2.5, (2, 3), 1, padding=1),
    "unpool": lambda x: nd.max_unpool2d(*nd.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape),
    "darknet": lambda x: nd.darknet.maxpool_forward(x, 2, 1, rule="total")[0] + nd.darknet.avgpool_forward(x),
}
EACH_CALL = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.uint8])
def test_concrete_arrays_come_back_on_their_device(dtype):
    values, home = np.random.default_rng(0).integers(0, 9, (2, 3, 40, 41)).astype(dtype), jax.devices()[-1]

    def results(x):
        (y, indices), pullback = nd.vjp(nd.max_pool2d, x, 3, 2, return_indices=True)
        mean, unpooled = nd.avg_pool2d(x, 2), nd.max_unpool2d(y, indices, 3, 2, 0, x.shape)
        return y, indices, pullback(y), unpooled, mean, nd.avg_pool_backward(mean, x.shape, (2, 2))

    for actual, expected in zip(results(jax.device_put(values, home)), results(values), strict=True):
        assert (actual.device, actual.dtype) == (home, jax.dtypes.canonicalize_dtype(expected.dtype))
        np.testing.assert_array_equal(np.asarray(actual), expected)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.int32, jnp.bool_])
def test_jit_and_vmap_give_the_values_and_indices_of_numpy(dtype):
    def results(x):
        more = nd.darknet.maxpool_forward(x, 3, 2) if dtype == jnp.float32 else ()
        return *nd.max_pool2d(x, 3, 2, 1, return_indices=True), nd.avg_pool2d(x, 2), *more

    batch = np.random.default_rng(0).integers(0, 9, (2, 4, 3, 30, 31)).astype(dtype)
    batched = jax.jit(jax.vmap(results, 1))(batch)
    for item, x in enumerate(batch.swapaxes(0, 1)):
        for plain, of_batch, expected in zip(jax.jit(results)(x), batched, results(x), strict=True):
            assert plain.dtype == jax.dtypes.canonicalize_dtype(expected.dtype)
            np.testing.assert_array_equal(plain, expected)
            np.testing.assert_array_equal(of_batch[item], expected)


def test_a_tangent_and_a_gradient_by_hand():
    x, pool = jnp.array([1.0, 4, 2, 3]), lambda x: nd.max_pool1d(x, 2)
    assert [part.tolist() for part in jax.jvp(pool, (x,), (jnp.array([10.0, 20, 30, 40]),))] == [[4, 3], [20, 40]]
    assert jax.grad(lambda x: pool(x) @ jnp.array([5.0, 7]))(x).tolist() == [0, 5, 0, 7]
    assert jax.grad(lambda x: nd.lp_pool(x, np.inf, (2,)).sum())(-x).tolist() == [0, -1, 0, -1]


def test_the_gradient_is_jaxs_own_inside_scan_and_checkpoint():
    def own(x):
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 1, 1), "SAME")

    def gradient(pool):
        step = jax.checkpoint(lambda x, scale: (jnp.sin(pool(x) * scale) + x, None))
        return jax.jit(jax.grad(lambda x: jax.lax.scan(step, x, jnp.arange(1.0, 4) / 9)[0].sum()))(X)

    np.testing.assert_allclose(gradient(lambda x: nd.max_pool2d(x, 3, 1, "same")), gradient(own), 1e-5)


@pytest.mark.slow
@EACH_CALL
def test_derivatives_to_the_second_order_in_both_directions(call):
    with jax.enable_x64():
        check_grads(jax.jit(call), (X.astype(np.float64),), 2, eps=1e-6)


@EACH_CALL
def test_gradients_and_tangents_over_a_batch(call):
    def derivatives(x):
        y, tangent = jax.jvp(call, (x,), (x * x,))
        return y, tangent, jax.vjp(call, x)[1](y)[0]

    batched = jax.jit(jax.vmap(derivatives))(np.stack([X, X / 2]))
    for of_batch, alone in zip(batched, jax.jit(derivatives)(X / 2), strict=True):
        np.testing.assert_allclose(of_batch[1], alone, 1e-5, 1e-6)
    assert_close(np.asarray(batched[0][0]), np.asarray(call(jnp.asarray(X))), 1)


@pytest.mark.parametrize("call", statistic_calls.CALLS.values(), ids=statistic_calls.CALLS)
def test_statistics_and_missing_cells(call):
    x, where = statistic_calls.data(2), jnp.asarray(statistic_calls.WHERE)
    gradients = jax.jit(jax.vmap(jax.grad(lambda x: jnp.sin(call(x, where)).sum())))(x.astype(np.float32))
    np.testing.assert_allclose(gradients[1], statistic_calls.gradient_by_differences(call, x[1]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weighted", "std", "quantile"])
def test_statistics_to_the_second_order_in_both_directions(name):
    with jax.enable_x64():
        x, where = jnp.asarray(statistic_calls.data()), jnp.asarray(statistic_calls.WHERE)
        check_grads(jax.jit(lambda x: statistic_calls.CALLS[name](x, where)), (x,), 2, eps=1e-6)


def test_the_slopes_of_a_spread_lose_no_digits_to_an_offset():
    x, deviation = jnp.array([1.0, 5, 2]) / 1024 + 10000, lambda x: nd.std_pool(x, (3,), nodata=2**32 - 1).sum()
    expected = np.array([-5, 7, -2]) / np.sqrt(234)
    np.testing.assert_allclose(jax.grad(deviation)(x), expected, 1e-6)
    np.testing.assert_allclose(jax.jacfwd(deviation)(x), expected, 1e-6)
    assert jax.grad(lambda x: nd.avg_pool1d(x, 2, nodata=2**32 - 1).sum())(x).tolist() == [0.5, 0.5, 0]


def test_roi_align():
    x, corners = (
        statistic_calls.data(2, 2, 3).astype(np.float32),
        np.array([[0.5, 1, 5, 4.5], [-2, 2, 3.25, 9]], np.float32),
    )
    y, pullback = nd.vjp(nd.roi_align, x[1], [corners, corners[:1]], 2)
    loss = jax.value_and_grad(lambda x, corners: jnp.sin(nd.roi_align(x, [corners, corners[:1]], 2)).sum())
    values, gradients = jax.jit(jax.vmap(loss, (0, None)))(x, corners)
    np.testing.assert_allclose(values[1], np.sin(y).sum(), 1e-5)
    np.testing.assert_allclose(gradients[1], pullback(np.cos(y)), atol=1e-6)
    x, corners = jnp.asarray(x[1]), [jnp.asarray(corners), jnp.asarray(corners[:1])]
    np.testing.assert_allclose(jax.jvp(lambda x: nd.roi_align(x, corners, 2), [x], [x])[1], y, atol=1e-6)
    np.testing.assert_allclose(nd.roi_align(x, corners, 2), y, atol=1e-6)


def test_a_mode_has_no_gradient_and_a_mean_any_dtype():
    x = jnp.array([1, 1, 2, 4], jnp.bfloat16)
    assert not jax.grad(lambda x: nd.mode_pool(x, (4,)).sum())(x).any()
    y, dx = jax.value_and_grad(lambda x: nd.avg_pool1d(x, 4, dtype=jnp.float32).sum())(x)
    assert (y.dtype, y, dx.dtype, dx.tolist()) == (jnp.float32, 2, jnp.bfloat16, [0.25] * 4)


def test_subnormals_are_kept_inside_and_afterwards():
    x = np.full((16, 256, 256), 1e-40, np.float32)
    for y in (jax.jit(lambda x: nd.avg_pool2d(x, 2))(x), nd.avg_pool2d(x, 2)):
        assert (np.asarray(y) == x[0, 0, 0]).all()


def test_nothing_is_copied(monkeypatch):
    from ndpool.engine.jobs import Pooling

    seen, compute, x = [], Pooling.compute, jnp.asarray(X)

    def noting(job, backend, x, operands, y):
        seen.extend(map(backend.address, (x, y)))
        compute(job, backend, x, operands, y)

    monkeypatch.setattr(Pooling, "compute", noting)
    y = jax.jit(lambda x: nd.max_pool2d(x, 4))(x).block_until_ready()
    assert seen == [x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer()]


def test_an_array_on_several_devices():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("batch",))
    x = jax.device_put(X, jax.NamedSharding(mesh, jax.P("batch")))
    np.testing.assert_array_equal(nd.max_pool2d(x, 2), nd.max_pool2d(X, 2))
    sharded = jax.shard_map(CALLS["max"], mesh=mesh, in_specs=jax.P("batch"), out_specs=jax.P("batch"), check_vma=False)
    gradients = (jax.jit(jax.grad(lambda x, pool=pool: pool(x).sum()))(x) for pool in (sharded, CALLS["max"]))
    np.testing.assert_array_equal(*gradients)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda x: nd.max_pool2d(x, 11), ValueError, "does not fit"),
        (lambda x: nd.max_pool2d(x * 1j, 2), TypeError, "complex64"),
        (lambda x: nd.max_pool2d(x, 2, out=X), TypeError, "out cannot be used"),
        (lambda x: nd.max_unpool2d(x, x, 2), TypeError, "indices has dtype"),
        (lambda x: nd.vjp(nd.max_pool2d, x, 2), TypeError, "being traced"),
    ],
)
def test_mistakes_are_found_while_tracing(call, kind, text):
    with pytest.raises(kind, match=text):
        jax.eval_shape(call, X)


@pytest.mark.slow
def test_a_flax_model_trains_as_it_does_with_its_own_pooling():
    import optax
    from flax import linen

    def losses(most, mean):
        model = linen.Sequential(
            [
                linen.Conv(8, (3, 3)),
                jnp.tanh,
                most,
                linen.Conv(8, (3, 3)),
                mean,
                lambda x: x.reshape(16, -1),
                linen.Dense(4),
            ]
        )
        images, labels, optimizer = (
            jax.random.normal(jax.random.key(0), (16, 16, 16, 3)),
            jnp.arange(16) % 4,
            optax.sgd(0.1),
        )
        weights = model.init(jax.random.key(1), images)

        @jax.jit
        def step(weights, state):
            loss, gradient = jax.value_and_grad(
                lambda weights: optax.softmax_cross_entropy_with_integer_labels(
                    model.apply(weights, images), labels
                ).mean()
            )(weights)
            updates, state = optimizer.update(gradient, state)
            return optax.apply_updates(weights, updates), state, loss

        state, found = optimizer.init(weights), []
        for _ in range(8):
            weights, state, loss = step(weights, state)
            found.append(float(loss))
        return found

    ours = losses(lambda x: nd.max_pool(x, 3, 2, "same", axes=(1, 2)), lambda x: nd.avg_pool(x, 2, axes=(1, 2)))
    theirs = losses(lambda x: linen.max_pool(x, (3, 3), (2, 2), "SAME"), lambda x: linen.avg_pool(x, (2, 2), (2, 2)))
    np.testing.assert_allclose(ours, theirs, 1e-4)
    assert ours[-1] < ours[0]
