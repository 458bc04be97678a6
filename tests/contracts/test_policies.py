"""What every kind of policy does. Each is made for T-Maze, which has five observations."""

from functools import cache
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

import vemodels
from vemodels import InputError, Memory, MLELoss, NeuralModel
from vemodels.environments import TMaze, collect, evaluate, tabular_dynamics
from vemodels.memories import Frames, remember
from vemodels.planners import (
    DQNSettings,
    PPOSettings,
    SearchSettings,
    double_dqn,
    improve,
    point_based_value_iteration,
    recurrent_ppo,
    search,
)
from vemodels.policies import TablePolicy

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored"
MAZE = TMaze(1)
VECTORS = tabular_dynamics(MAZE, step_limit=20)
RANDOM = np.random.default_rng(0)
TABLE, MEMORY = RANDOM.dirichlet(np.ones(4), 10), Memory(RANDOM.dirichlet([1, 1], (4, 5, 2)))
TINY_PPO = PPOSettings(steps=128, hidden=4, copies=4, rollout_steps=32, epochs=1, minibatches=1)


def with_frames():
    data, wrapper = remember(collect(MAZE, 500), Frames(2))
    return wrapper.attach(TablePolicy.of(np.resize(TABLE, (data.num_states, 4)), 4))


MAKERS = {
    "frames": with_frames,
    "table": lambda: TablePolicy.of(TABLE[:5], 4),
    "machine": lambda: TablePolicy.of(TABLE, 4, memory=MEMORY),
    "q-network": lambda: double_dqn(VECTORS, settings=DQNSettings(width=4, steps=2048)).agent,
    "lookahead": lambda: (
        search(
            NeuralModel(2, width=4, max_steps=50, kept_states=20).fit(
                collect(VECTORS, 200), MLELoss()
            ),
            settings=SearchSettings(hold=1, backups=1, width=4, samples=8),
        ).agent
    ),
    "belief": lambda: point_based_value_iteration(MAZE.pomdp).agent,
    "region": lambda: vemodels.load(STORED / "policy-region-v1.npz"),  # Only 0.2 made these.
    "supported": lambda: improve(collect(VECTORS, 1000, starts="task")).agent,
    "recurrent": lambda: recurrent_ppo(VECTORS, "rnn", settings=TINY_PPO).agent,
}
made = cache(lambda name: MAKERS[name]())
every_kind = pytest.mark.parametrize("name", MAKERS)


def play(policy, seed=0):
    """Its actions over one fixed run of observations, twice, in a loop of the user's own."""
    player, actions = policy.player(seed), []
    for _ in range(2):
        player.reset()
        actions += [player(np.eye(5)[o] if policy.spaces.vectors else o) for o in (0, 2, 3)]
    return actions


@every_kind
def test_acting_is_a_pure_function_of_arrays(name):
    policy = made(name)
    seen = np.eye(5, dtype=np.float32)[0] if policy.spaces.vectors else np.int32(0)
    act = jax.jit(lambda policy, key: policy.act(policy.init(), seen, key))
    (carry, action), (_, again) = (act(policy, jax.random.key(3)) for _ in range(2))
    assert action == again
    assert int(action) in range(4)
    assert jax.tree.structure(carry) == jax.tree.structure(policy.init())


@every_kind
def test_a_saved_policy_acts_the_same(name, tmp_path):
    vemodels.save(made(name), tmp_path / "policy")
    assert play(vemodels.load(tmp_path / "policy")) == play(made(name))


@pytest.mark.parametrize("name", [name for name in MAKERS if name != "supported"])
def test_a_stored_first_version_opens(name):
    """The stored supported policy is for another task, so test_stored_formats checks it."""
    stored = vemodels.load(STORED / f"policy-{name}-v1.npz")
    assert type(stored) is type(made(name))
    assert set(play(stored)) <= {0, 1, 2, 3}


@every_kind
def test_collecting_and_evaluating_agree(name):
    env = gymnasium.wrappers.TimeLimit(TMaze(1), 8)
    data, scored = collect(env, 1500, policy=made(name)), evaluate(env, made(name), 200)
    returns = np.bincount(data.episodes, data.rewards)[:-1]
    assert returns.mean() == pytest.approx(scored.mean_return, abs=3 * scored.interval + 0.02)


@every_kind
def test_another_task_is_refused_with_both_shapes(name):
    with pytest.raises(InputError, match=r"for 5 \w+ and 4 actions.*16 observations and 4"):
        evaluate(gymnasium.make("FrozenLake-v1"), made(name))


@pytest.mark.parametrize("name", ["table", "machine"])
def test_the_exact_value_is_the_mean_of_the_episodes(name):
    data = collect(TMaze(1), 15_000, policy=made(name))
    ages = np.arange(len(data)) - np.searchsorted(data.episodes, data.episodes)
    returns = np.bincount(data.episodes, data.rewards * MAZE.discount**ages)[:-1]
    error = returns.std() / len(returns) ** 0.5
    assert evaluate(MAZE, made(name), 1).discounted_value == pytest.approx(
        returns.mean(), abs=4 * error
    )


def test_the_belief_policy_remembers_the_way():
    assert evaluate(MAZE, made("belief"), 20).mean_return == 4


def test_episodes_differ_from_each_other_and_follow_the_seed():
    first, again, other = (evaluate(VECTORS, made("recurrent"), seed=s).returns for s in (0, 0, 1))
    assert len(set(first)) > 1
    assert first.tolist() == again.tolist() != other.tolist()
