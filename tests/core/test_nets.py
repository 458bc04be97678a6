import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import RandomNetworks
from vemodels.nets import BoundedValue, Scale, mlp, normalised_relu, rescale_value
from vemodels.storage.archive import Contents, flat

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
VALUE = hk.transform(lambda x: mlp(x, [64, 64, 1], activation=jax.nn.silu)[:, 0])


def test_several_networks_share_a_transform_and_their_weights_survive_an_archive():
    def both(x):
        hidden = normalised_relu(mlp(x, [4], "encoder"))
        return hidden, mlp(hidden, [6, 2], "head", zero_last=True)

    network = hk.without_apply_rng(hk.transform(both))
    params = jax.jit(network.init)(jax.random.key(0), X)
    stored = Contents({}, flat({"weights": params})).nested("weights")
    assert set(stored) == {"encoder0", "head0", "head1"}
    hidden, outputs = jax.jit(network.apply)(stored, X)
    sums = X @ np.asarray(params["encoder0"]["w"])
    normal = sums / np.sqrt(np.square(sums).mean(1, keepdims=True))
    np.testing.assert_allclose(hidden, np.maximum(normal, 0), atol=1e-2)
    np.testing.assert_array_equal(outputs, np.zeros((5, 2)))


def test_a_bounded_value_and_its_share_are_inverses():
    head = BoundedValue(-2.0, 6.0)
    np.testing.assert_allclose(head(jnp.log(jnp.array([1 / 3, 1]))), [0, 2], atol=1e-6)
    np.testing.assert_allclose(head.share(jnp.array([-9, 0, 2, 9])), [0, 0.25, 0.5, 1])


@pytest.mark.parametrize(
    ("bounds", "tolerance"), [((0, 10), 1e-4), ((-5, 12), 0.3), ((-900, 10), 0.1)]
)
def test_a_value_survives_new_units_and_wider_bounds(bounds, tolerance):
    params = jax.device_get(jax.jit(VALUE.init)(jax.random.key(0), X))
    params["layer2"]["w"] = 8 * params["layer2"]["w"]  # So that values reach near both bounds.
    states = np.random.default_rng(1).normal(1, 2, (500, 3)).astype(np.float32)
    scales = Scale.of(X), Scale.of(states)
    heads = BoundedValue(0, 10), BoundedValue(*bounds)
    moved = rescale_value(params, states, scales, heads)
    before, after = (
        np.asarray(head(jax.jit(VALUE.apply)(weights, None, scale.standard(states))))
        for weights, scale, head in zip((params, moved), scales, heads, strict=True)
    )
    assert before.std() > 2  # The last layer's fit is approximate, within 3% of the old range.
    assert np.abs(after - before).mean() < tolerance


def test_the_written_gradient_of_the_normalised_relu_is_the_automatic_one():
    x, outer = np.random.default_rng(0).normal(size=(2, 3, 7)).astype(np.float32)

    def plain(x):
        return jax.nn.relu(x / jax.numpy.sqrt((x**2).mean(-1, keepdims=True) + 1e-5))

    ours, theirs = jax.jit(
        lambda x: [jax.vjp(f, x)[1](outer)[0] for f in (normalised_relu, plain)]
    )(x)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_random_networks_have_the_papers_scale():
    """Near 0, ∂v/∂s_d has variance c² / D, where c is the variance of a normal cut at 2σ."""
    states = 1e-3 * np.vstack([np.eye(4), np.zeros(4)]).astype(np.float32)
    keys = jax.random.split(jax.random.key(0), 1000)
    values = np.asarray(jax.jit(jax.vmap(RandomNetworks(16, count=2), (0, None)))(keys, states))
    assert values.shape == (1000, 5, 2)
    assert not values[:, -1].any()
    assert (values[:, :-1] / 1e-3).var(0).mean() == pytest.approx(0.7737**2 / 4, rel=0.06)


def test_a_column_that_varies_only_by_rounding_is_not_magnified():
    columns = np.array([[1, 5, 0], [5, 5, 0]] * 4, np.float32)
    columns[0, 1] = np.nextafter(columns[0, 1], 6)
    np.testing.assert_allclose(Scale.of(columns), [[3, 5, 0], [2, 1, 1]], rtol=1e-6)
