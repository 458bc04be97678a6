"""A point moves along a line and is paid for staying near 0, beside two loud distractors."""

from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import (
    InputError,
    NeuralModel,
    Policy,
    Prediction,
    Transitions,
    VELoss,
    World,
)
from vemodels.planners import neural_improvement_basis
from vemodels.planners.improvement_basis import ROUNDS, full_rank, imagined_return, kept_rounds

pytestmark = pytest.mark.slow


@dataclass(frozen=True, eq=False, kw_only=True)
class Line(World):
    def step(self, key, states, actions):
        x, u, v = states.T
        push = actions[:, 0] if self.spaces.bounds else actions - 1
        after = jnp.stack([jnp.clip(x + 0.1 * push, -1, 1), -0.9 * u, -0.9 * v], 1)
        return Prediction(after, -jnp.square(after[:, 0]), jnp.ones(len(x)))


def logged(is_continuous):
    rng, count = np.random.default_rng(0), 3000
    states = rng.uniform(-1, 1, (count, 3)).astype(np.float32)
    actions = rng.uniform(-1, 1, (count, 1)) if is_continuous else rng.integers(3, size=count)
    given = {"discount": 0.8, "is_offline": False}
    given |= {"num_actions": 1, "bounds": [(-1, 1)]} if is_continuous else {"num_actions": 3}
    spaces = Transitions(states, actions, np.zeros(count), states, **given).spaces
    truth = Line(spaces=spaces, discount=0.8)
    after, rewards, _ = map(np.asarray, truth.step(None, states, actions))
    return truth, Transitions(states, actions, rewards, after, **given)


@cache
def basis_of(planner, is_continuous):
    truth, data = logged(is_continuous)
    return data, neural_improvement_basis(data, 2, planner=planner, hold=1, model=truth)


@pytest.mark.parametrize(("planner", "is_continuous"), [("fvi", True), ("dqn", False)])
def test_the_basis_has_the_planners_values_at_their_stated_weights(planner, is_continuous):
    data, basis = basis_of(planner, is_continuous)
    squares = np.square(basis(None, data.next_states) - basis(None, data.states)).mean(0)
    assert len(squares) == 3 + (6 if planner == "dqn" else 2)
    assert squares[:-3].sum() == pytest.approx(1, rel=0.1)
    assert squares[-3:].sum() == pytest.approx(0.02 if planner == "dqn" else 0.003, rel=0.1)

    # The optimal value falls with the distance from 0.
    last = np.asarray(basis(None, np.array([[x, 0, 0] for x in (-0.9, -0.5, 0, 0.5, 0.9)])))[:, -4]
    assert np.sign(np.diff(last)).tolist() == [1, 1, -1, -1]


def test_rank_one_goes_to_the_coordinate_that_the_values_depend_on():
    """The distractors change over ten times as much as x does, so MLE would leave x unexplained."""
    data, basis = basis_of("fvi", True)
    model = NeuralModel(1, max_steps=1500).fit(data, VELoss(basis))
    errors = model.predict(data.states, data.actions)[0] - data.next_states
    assert errors[:, 0].std() < (data.states - data.next_states)[:, 0].std() / 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Policy):
    action: int

    def act(self, carry, observation, key):
        return carry, jnp.asarray(self.action)


def test_the_imagined_return_is_the_sum_of_the_models_rewards():
    truth, data = logged(False)
    policy = Constant(spaces=data.spaces, action=np.int32(1))
    # Staying still earns −x² a step, and x is uniform. Its 64 starts have a standard error of 11%.
    assert imagined_return(policy, truth, data, 10) == pytest.approx(-10 / 3, rel=0.3)
    with pytest.raises(InputError, match="must return a Policy"):
        imagined_return(lambda _: 1, truth, data, 10)


def test_every_size_keeps_that_many_rounds_and_the_last():
    for size in range(1, ROUNDS + 1):
        rounds = kept_rounds(size)
        assert (len(set(rounds)), max(rounds), rounds[-1]) == (size, ROUNDS - 1, ROUNDS - 1)


@pytest.mark.parametrize(("coordinates", "width"), [(5, 32), (37, 148), (500, 256)])
def test_the_full_rank_model_is_wider_than_the_state(coordinates, width):
    states = np.zeros((2, coordinates))
    data = Transitions(states, [0, 1], [0, 0], states, num_actions=2, discount=0.9)
    model = full_rank(data, NeuralModel(2, max_steps=7))
    assert (model.rank, model.width, model.max_steps) == ("full", width, 7)
