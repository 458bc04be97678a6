from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from vemodels import Prediction, Spaces, Transitions, World, load, register_format, save
from vemodels.environments import CartPole
from vemodels.environments.dynamics import Dynamics
from vemodels.environments.task import Task
from vemodels.errors import DivergedError, InputError
from vemodels.planners import DQNResult, DQNSettings, double_dqn
from vemodels.planners.dqn.q_learning import Decisions, QLearner, QPolicy
from vemodels.planners.dqn.trainer import dqn
from vemodels.planners.planned import plan_with
from vemodels.training import Adam

QUICK = DQNSettings(
    width=8,
    steps=8192,
    learning_rate=1e-2,
    target_every=128,
    epsilon=0.5,
    replay_size=1000,
    round_steps=64,
    copies=4,
)


def fork(key, state, action):
    """Action 0 ends the episode and pays 1.5. Action 1 pays 1 and goes on."""
    return state, jnp.where(action == 0, 1.5, 1.0), action == 0


# Every step is truncated. At γ = 0.5, Q = (1.5, 1 + 0.5 × 2) only if truncation bootstraps
# and termination does not.
FORK = Dynamics(
    reset=lambda key: jnp.ones(1),
    step=fork,
    observe=lambda state: state,
    num_actions=2,
    step_limit=1,
    discount=0.5,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Paying(World):
    """Each action pays its reward, and moves the state by its number times `stride`."""

    rewards: np.ndarray
    stride: float

    def step(self, key, states, actions):
        after = states + self.stride * actions[:, None]
        return Prediction(after, self.rewards[actions], jnp.ones(len(states)))


def paying(*rewards, stride=0.0):
    spaces = Spaces(1, len(rewards), vectors=True)
    return Paying(spaces=spaces, discount=0.5, rewards=np.float32(rewards), stride=stride)


class Corridor(gymnasium.Env):
    """Two steps. Action −1 pays 1 at the second. Observations reuse one array."""

    observation_space = gymnasium.spaces.Box(0, 9, (1, 1))
    action_space = gymnasium.spaces.Discrete(2, start=-1)

    def __init__(self):
        self.place = np.zeros((1, 1), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:] = 0
        return self.place, {}

    def step(self, action):
        assert action in (-1, 0)
        assert self.place < 2
        self.place += 1
        ended = self.place.item() == 2
        return self.place, float(ended and action == -1), ended, False, {}


@pytest.mark.slow
def test_truncation_bootstraps_and_termination_does_not():
    calls = []
    result = double_dqn(FORK, settings=QUICK, progress=lambda *call: calls.append(call))
    np.testing.assert_allclose(result.agent.q_values([1]), [1.5, 2], atol=0.02)
    assert result.agent.player()([1]) == 1
    assert len(result.episode_returns) == result.episode_ends[-1] == 8192
    # Half the actions are random, so a quarter are action 0.
    assert result.episode_returns[4096:].mean() == pytest.approx(1.125, abs=0.02)
    assert calls[-1] == (8192, 8192)


@pytest.mark.slow
def test_a_seed_fixes_the_run_whatever_the_precision():
    first, other = (double_dqn(FORK, settings=QUICK, seed=seed) for seed in (0, 1))
    with jax.enable_x64(True):
        again = double_dqn(FORK, settings=QUICK)
    np.testing.assert_array_equal(first.episode_returns, again.episode_returns)
    assert not np.array_equal(first.episode_returns, other.episode_returns)


@pytest.mark.slow
def test_it_learns_from_the_model_and_is_scored_on_the_truth():
    stops, goes = (double_dqn(FORK, paying(*each), settings=QUICK) for each in ([4, 0], [0, 1]))
    np.testing.assert_allclose(stops.agent.q_values([1]), [4, 2], atol=0.02)
    np.testing.assert_allclose(goes.agent.q_values([1]), [0, 2], atol=0.02)
    assert set(stops.episode_returns) == set(goes.episode_returns) == {1, 1.5}
    assert stops.value > 1.25 > goes.value


@pytest.mark.slow
def test_the_online_network_picks_the_action_that_the_target_network_values():
    settings = replace(QUICK, steps=4096, round_steps=4096, target_every=8192, replay_size=4096)
    learner = QLearner(0.5, settings, state_size=1, num_actions=2)
    state = learner.init(jax.random.key(0))

    def constant(values):
        params = jax.tree.map(np.zeros_like, state.target_params)
        params["output"]["b"] = np.array(values, np.float32)
        return params

    state = state._replace(online=Adam.of(constant([0, 5])), target_params=constant([8, 2]))
    zeros, actions = np.zeros((4096, 1, 1), np.float32), np.zeros((4096, 1), int)
    decisions = Decisions(zeros, actions, zeros, zeros, actions + 1, actions > 0)
    state = jax.jit(learner.learn)(state, decisions, learner.draw(np.random.default_rng(0)))
    # Plain Q-learning would reach 0.5 × 8.
    assert state.online.params["output"]["b"][0] == pytest.approx(0.5 * 2, abs=0.02)


@pytest.mark.slow
def test_a_gymnasium_environment_is_stepped_on_the_host():
    result, again = (double_dqn(Corridor(), settings=QUICK, discount=0.5) for _ in range(2))
    np.testing.assert_allclose(result.agent.q_values([[0], [1]]), [[0.5, 0.5], [1, 0]], atol=0.02)
    np.testing.assert_array_equal(result.episode_ends, np.arange(2, 8193, 2))
    np.testing.assert_array_equal(result.episode_returns, again.episode_returns)


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_gives_the_same_values_however_it_resets(mode):
    env = SyncVectorEnv([Corridor] * 5, autoreset_mode=mode)
    result = double_dqn(env, settings=QUICK, discount=0.5)
    np.testing.assert_allclose(result.agent.q_values([[0], [1]]), [[0.5, 0.5], [1, 0]], atol=0.02)
    assert set(result.episode_returns) == {0, 1}
    assert result.episode_ends[-1] == 2 * len(result.episode_returns) == pytest.approx(8192, abs=10)


@pytest.mark.slow
def test_a_nan_observation_on_the_host_never_becomes_a_score():
    env = gymnasium.wrappers.TransformObservation(Corridor(), lambda seen: seen * np.nan, None)
    with pytest.raises(DivergedError, match="NaN or infinite reward or observation"):
        double_dqn(env, settings=QUICK, discount=0.5)


@pytest.mark.slow
def test_a_neural_model_of_the_first_format_teaches_the_planner_in_its_task():
    model = load(Path(__file__).parents[2] / "stored" / "neural-v1.npz")
    planner, task = partial(dqn, settings=QUICK), Task.of(CartPole())
    assert np.isfinite(plan_with(planner, model, task=task, data=None, discount=0.9, seed=0).value)


def test_the_score_is_the_mean_of_the_last_100_episodes():
    assert DQNResult(np.arange(300.0), np.arange(300), None).value == 249.5


@pytest.mark.slow
@pytest.mark.parametrize("rate", [1e6, 1e30], ids=["finite", "overflowing"])
def test_divergence_names_the_learning_rate(rate):
    settings = replace(QUICK, steps=128, learning_rate=rate)
    with pytest.raises(DivergedError, match="Lower dqn_learning_rate"):
        double_dqn(Corridor(), settings=settings, discount=0.5)


@pytest.mark.slow
def test_a_nan_from_a_model_never_becomes_a_score():
    with pytest.raises(DivergedError, match="refit it with a lower learning_rate"):
        double_dqn(FORK, paying(np.nan, 1), settings=QUICK)


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="multiple of update_every"):
        DQNSettings(update_every=3)
    with pytest.raises(InputError, match="epsilon"):
        DQNSettings(epsilon=2)
    with pytest.raises(InputError, match="Box observations"):
        double_dqn(gymnasium.make("FrozenLake-v1"), discount=0.9)
    with pytest.raises(InputError, match=r"The model is for .* 3 actions"):
        double_dqn(FORK, paying(0, 0, 0))
    with pytest.raises(InputError, match="a fitted model, a World"):
        double_dqn(FORK, "model")


def walk(key, place, action):
    """Action 1 moves on and pays 1. The fifth move, or action 0, ends the episode."""
    return place + action, 1.0 * action, (action == 0) | (place[0] >= 4)


class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(1, np.float32)
        return self.place, {}

    def step(self, action):
        self.place, reward, ended = walk(None, self.place, int(action))
        return self.place, reward, ended, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("where", ["compiled", "host", "vector", "model"])
def test_a_held_action_is_discounted_step_by_step_and_stops_with_its_episode(where):
    task = replace(FORK, reset=lambda key: jnp.zeros(1), step=walk, step_limit=9)
    env = {"compiled": task, "vector": SyncVectorEnv([Walk] * 3)}.get(where, Walk())
    model, pay = (paying(0, 2, stride=1.0), 2) if where == "model" else (None, 1)
    settings = replace(QUICK, hold=3, steps=3 * 4096, discount_decisions=False)
    result = double_dqn(env, model, settings=settings, discount=0.5)
    # From 0 it takes three steps, and from 3 the two that are left.
    values = result.agent.q_values([[0], [3]])[:, 1]
    np.testing.assert_allclose(values, pay * np.array([1.9375, 1.5]), atol=0.03)
    assert set(result.episode_returns) == {0, 3, 5}
    steps = result.episode_returns + (result.episode_returns < 5)
    assert result.episode_ends[-1] == pytest.approx(steps.sum(), abs=12)


@pytest.mark.slow
def test_by_default_a_decision_counts_as_one_step_with_its_mean_reward():
    paid = np.array([[[1.0, 2, 3], [3, 0, 0]]])
    seen, taken = np.zeros((1, 2, 1)), np.zeros((1, 2), int)
    decisions = Decisions(seen, taken, seen, paid, np.array([[3, 1]]), taken > [1, -1])
    batch = QLearner(0.5, DQNSettings(), 1, 1).as_batch(decisions, None)
    np.testing.assert_allclose([batch.rewards, batch.discounts], [[2, 1], [0.5, 0]])


@pytest.mark.slow
def test_the_agent_holds_its_action_as_it_did_in_training():
    weights = (
        {"w": np.ones((1, 1)), "b": np.zeros(1)},
        {"w": np.array([[-1.0, 1]]), "b": np.zeros(2)},
    )
    params = dict(zip(("hidden", "output"), weights, strict=True))
    player = QPolicy(spaces=FORK.spaces, params=params, hold=2).player()
    assert [player([seen]) for seen in (1, -1, -1, 1, 1)] == [1, 1, 0, 0, 1]
    player.reset()
    assert player([-1]) == 0


@register_format("a corridor with an encoder")
@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedCorridor(World):
    """Its state is a dict. Unlike the task, it says that the second action pays."""

    pay: np.ndarray

    def encode(self, observations):
        return {"place": jax.nn.one_hot(observations[:, 0].astype(int), 3)}

    def step(self, key, states, actions):
        last = states["place"][:, 1]
        after = {"place": jnp.roll(states["place"], 1, 1)}
        return Prediction(after, self.pay * last * actions, 1 - last)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["compiled", "host", "model"])
def test_a_world_with_its_own_encoder_gives_a_policy_on_observations(where, tmp_path):
    world = EncodedCorridor(spaces=Spaces(1, 2, vectors=True), discount=0.5, pay=np.float32(3))
    if where == "model":
        places = np.array([[0.0], [1], [0], [1]])
        log = Transitions(places, [0, 0, 1, 1], [0] * 4, places + 1, num_actions=2, discount=0.5)
        given = {"task": None, "start": None, "seed": 0, "progress": lambda *_: None}
        agent = dqn(world.covering(log), discount=0.5, settings=QUICK, **given).agent
    else:
        task = replace(
            FORK,
            reset=lambda key: jnp.zeros(1),
            step=lambda key, place, action: (place + 1, 0.0, place[0] >= 1),
            step_limit=9,
            discount=0.9,
        )
        agent = double_dqn(task if where == "compiled" else Corridor(), world, settings=QUICK).agent
    np.testing.assert_allclose(agent.q_values([[0], [1]]), [[1.5, 1.5], [0, 3]], atol=0.05)
    save(agent, tmp_path / "policy.npz")
    assert load(tmp_path / "policy.npz").player()([1]) == 1 + agent.spaces.first_action
