import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from vemodels.errors import DivergedError
from vemodels.nets import BoundedValue, Scale, mlp, normalised_relu, rescale_value
from vemodels.storage.archive import Contents, flat
from vemodels.training import Adam, train

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def test_several_networks_share_a_transform_and_their_weights_survive_an_archive():
    def both(x):
        hidden = mlp(x, [4], "encoder", activation=normalised_relu, activate_last=True)
        return hidden, mlp(hidden, [6, 2], "head", rank=1, zero_last=True)

    network = hk.without_apply_rng(hk.transform(both))
    params = jax.jit(network.init)(jax.random.key(0), X)
    stored = Contents({}, flat({"weights": params})).nested("weights")
    assert set(stored) == {"encoder0", "head0_K", "head0_D", "head1_K", "head1_D"}
    hidden, outputs = jax.jit(network.apply)(stored, X)
    sums = X @ np.asarray(params["encoder0"]["w"])
    normal = sums / np.sqrt(np.square(sums).mean(1, keepdims=True))
    np.testing.assert_allclose(hidden, np.maximum(normal, 0), atol=1e-2)
    np.testing.assert_array_equal(outputs, np.zeros((5, 2)))


def test_a_bounded_value_and_its_share_are_inverses():
    head = BoundedValue(-2.0, 6.0)
    np.testing.assert_allclose(head(jnp.log(jnp.array([1 / 3, 1]))), [0, 2], atol=1e-6)
    np.testing.assert_allclose(head.share(jnp.array([-9, 0, 2, 9])), [0, 0.25, 0.5, 1])


def test_descent_agrees_with_optax():
    def loss(params, row):
        return jnp.square(params["w"] - row).sum()

    params, peer = {"w": jnp.ones(3)}, optax.adam(0.1)
    found = Adam.of(params).descend(loss, jnp.full(5, 0.1), X)
    moments = peer.init(params)
    for row in X:
        change, moments = peer.update(jax.grad(loss)(params, row), moments)
        params = optax.apply_updates(params, change)
    np.testing.assert_allclose(found.params["w"], params["w"], rtol=1e-5)


def test_the_loop_reports_each_chunk_and_stops_at_a_nan():
    def run(losses):
        def advance(total, steps):
            return total + len(steps), np.array(losses)[steps].sum()

        words = {"name": "It", "advice": "Slow down."}
        return train(advance, 0, 5, chunk=2, progress=lambda *call: calls.append(call), **words)

    calls = []
    assert run([1, 2, 3, 4, 5]) == (5, [3, 7, 5])
    assert calls == [(2, 5), (4, 5), (5, 5)]
    with pytest.raises(DivergedError, match=r"It met a NaN or infinity by step 4\. Slow down"):
        run([1, 2, np.nan, 4, 5])


@pytest.mark.parametrize(
    ("bounds", "tolerance"), [((0, 10), 1e-4), ((-5, 12), 0.3), ((-900, 10), 0.1)]
)
def test_a_value_survives_new_units_and_wider_bounds(bounds, tolerance):
    network = hk.transform(lambda x: mlp(x, [64, 64, 1], activation=jax.nn.silu)[:, 0])
    params = jax.device_get(jax.jit(network.init)(jax.random.key(0), X))
    params["layer2"]["w"] = 8 * params["layer2"]["w"]  # So that values reach near both bounds.
    states = np.random.default_rng(1).normal(1, 2, (500, 3)).astype(np.float32)
    scales = Scale.of(X), Scale.of(states)
    heads = BoundedValue(0, 10), BoundedValue(*bounds)
    moved = rescale_value(params, states, scales, heads)
    before, after = (
        head(jax.jit(network.apply)(weights, None, scale.standard(states)))
        for weights, scale, head in zip((params, moved), scales, heads, strict=True)
    )
    assert before.std() > 2  # The last layer's fit is approximate, within 3% of the old range.
    assert np.abs(after - before).mean() < tolerance
