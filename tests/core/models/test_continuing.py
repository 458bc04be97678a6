"""A fit that continues from an earlier one, on a log of another scale."""

from dataclasses import replace

import numpy as np
import pytest

from vemodels import GaussianLoss, MLELoss, NeuralModel, Transitions

pytestmark = pytest.mark.slow

SMALL = NeuralModel(rank=3, width=8, depth=1, max_steps=1500, batch_size=32, learning_rate=2e-2)
STILL = {"max_steps": 1, "learning_rate": 1e-12}


def log(centre, reach, edge=np.inf):
    """It pays the first coordinate, and terminates with −5 where that is past `edge`."""
    random = np.random.default_rng(0)
    states, actions = centre + reach * random.uniform(-1, 1, (500, 3)), random.integers(2, size=500)
    change = np.column_stack([0.3 * states[:, 1], actions - 0.5, np.zeros(500)])
    ended = states[:, 0] > edge
    steps = states, actions, np.where(ended, -5, states[:, 0]), states + change
    return Transitions(*steps, ended, ~ended, num_actions=2, discount=0.9)


@pytest.mark.parametrize(
    ("blank", "loss", "first", "second"),
    [
        (SMALL, MLELoss(), log(0, 1, 0.8), log(1, 6, 0.8)),
        (SMALL, MLELoss(), log(0, 1), log(1, 6, 3)),
        (SMALL, MLELoss(), log(0, 1, 0.8), log(-3, 0.5)),
        (
            replace(SMALL, rank="full", joint_reward=True, members=2, max_steps=500),
            GaussianLoss(),
            log(0, 1, 0.8),
            log(1, 6, 0.8),
        ),
    ],
    ids=["wider", "first terminations", "elsewhere and no terminations", "stochastic ensemble"],
)
def test_an_update_of_nothing_keeps_the_starts_predictions(blank, loss, first, second):
    start = blank.fit(first, loss)
    moved = replace(blank, **STILL).fit(second, loss, start=start)
    before, after = (m.rollout(first.states, first.actions[None]) for m in (start, moved))
    np.testing.assert_allclose(after.next_states, before.next_states, atol=1e-4)
    np.testing.assert_allclose(after.continuation, before.continuation, atol=1e-4)
    # The start clipped a few rewards at the ends of its own log's range.
    assert np.quantile(np.abs(after.rewards - before.rewards), 0.9) < 1e-3
    np.testing.assert_allclose(after.rewards, before.rewards, atol=0.1)


def test_the_wider_log_is_then_learned_with_its_new_rewards_and_terminations():
    wide = log(1, 6, 3)
    model = SMALL.fit(wide, MLELoss(), start=SMALL.fit(log(0, 1), MLELoss()))
    after, rewards, continuation = (
        each[0] for each in model.rollout(wide.states, wide.actions[None])
    )
    assert np.abs(after - wide.next_states).mean() < 0.03
    assert np.median(np.abs(rewards - wide.rewards)) < 0.05
    assert np.mean((continuation < 0.5) == wide.terminated) > 0.98
