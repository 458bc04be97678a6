from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from vemodels import MLELoss, Transitions, VELoss, Window
from vemodels._support.compiling import as_argument
from vemodels.errors import DivergedError
from vemodels.training import Adam, Batch, train

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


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


@dataclass
class Shifted:
    """A loss, and a basis, that is neither frozen nor hashable."""

    by: float

    def next_state_error(self, predicted, observed, key):
        return ((predicted - observed - self.by) ** 2).mean()

    def __call__(self, key, states):
        return self.by * states


def test_a_loss_or_basis_that_changes_is_read_again_but_ours_compile_once():
    traced = []

    @jax.jit
    def error(loss):
        traced.append(type(loss()))
        return loss().next_state_error(np.ones((1, 1)), np.zeros((1, 1)), None)

    mine = Shifted(0)
    on_basis = VELoss(mine)
    for mine.by, expected in (3, [4, 9, 1]), (5, [16, 25, 1]):
        assert [error(as_argument(loss)) for loss in (mine, on_basis, MLELoss())] == expected
    assert traced.count(MLELoss) == 1


def test_transitions_are_the_windows_of_one_step():
    data = Transitions(X, [0, 1, 0, 1, 1], X[:, 0], -X, X[:, 1] > 0, num_actions=2, discount=0.9)
    rows = np.array([4, 0, 1])
    ours = jax.jit(Batch.as_window)(Batch.of(data).take(rows))
    jax.tree.map(np.testing.assert_array_equal, ours, Window.starting_at(data, rows, 1))
