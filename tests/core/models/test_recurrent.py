"""A latent state with a learned memory: what it is told, what it replays, and what it learns."""

from dataclasses import dataclass, replace
from functools import cache

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import vemodels
from vemodels import InputError, LatentModel, MLELoss, ModelFree, Policy, Transitions
from vemodels.data.constants import less_constant
from vemodels.data.spaces import Spaces
from vemodels.environments import RockSample, collect, evaluate, write_log
from vemodels.environments.catalog import open_named
from vemodels.errors import VemodelsWarning
from vemodels.experiments import learn, stages
from vemodels.experiments.commands.compare import Compare
from vemodels.experiments.commands.learn import Learn
from vemodels.experiments.commands.run import Run
from vemodels.experiments.sweeps.grid import expand
from vemodels.interfaces import Context
from vemodels.memories import GRU
from vemodels.models.latent import training
from vemodels.models.latent.recurrent import SequenceReplay, Sequences, Timeline
from vemodels.planners import (
    FVISettings,
    evaluate_on_log,
    fvi,
    greedy,
    learn_online,
    search,
    tree_search,
)
from vemodels.planners.online.learners import Explorer

TINY = {"width": 16, "memory": GRU(size=8, window=6), "supported": False}


class Levers(gymnasium.Env):
    """One of two levers pays 1 and the other −1, for four pulls. Only the reward shows which."""

    observation_space, action_space, discount = Box(0, 1, (1,)), Discrete(2), 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.good, self.age = self.np_random.integers(2), 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.age += 1
        return np.ones(1, "f"), 1 if action == self.good else -1, self.age == 4, False, {}


@cache
def log():
    return collect(Levers(), 400)


@cache
def untrained():
    blank = LatentModel(4, **TINY)
    return blank.with_params(blank.init(jax.random.key(0), log()), log())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Echo(Policy):
    def act(self, carry, observation, key, context):
        return carry, (context.action + 1 + (context.reward != 0)) % self.spaces.actions


@pytest.mark.parametrize("env", [Levers(), RockSample(2, 2)], ids=["host", "compiled"])
def test_a_rollout_tells_a_policy_the_previous_reward_and_action(env):
    count = int(env.action_space.n)
    policy = Echo(spaces=Spaces(env.observation_space.shape[0], count, vectors=True))
    data = collect(env, 200, policy=policy)
    action, reward = (np.roll(each, 1) * data.follows for each in (data.actions, data.rewards))
    np.testing.assert_array_equal(data.actions, (action + 1 + (reward != 0)) % count)


def test_copies_that_are_scored_together_are_told_the_same():
    task = open_named("gym:CartPole-v1")  # It always pays, so the policy pushes right for ever.
    policy = Echo(spaces=task.spaces)
    assert evaluate(task, policy, 20).mean_return < 12


def test_moments_hold_each_episodes_first_and_last_observation():
    steps = [[0], [1], [5]], [1, 0, 1], [0.1, 0.2, 0.3], [[1], [2], [6]], [0, 0, 1], [0, 1, 0]
    moments = Timeline(Transitions(*steps, num_actions=2, discount=0.9)).at(np.arange(6))
    assert moments.observations.ravel().tolist() == [0, 1, 2, 5, 6, 0]
    assert moments.begins.tolist() == [1, 0, 0, 1, 0, 1]
    assert moments.actions[~moments.begins].tolist() == [1, 0, 1]
    assert moments.continuation[~moments.begins].tolist() == [1, 1, 0]


@pytest.mark.slow
def test_acting_reading_and_replaying_give_the_same_states():
    data, world = log(), untrained().world
    before, after = world.states_of(data)
    assert len(np.unique(before.round(4), axis=0)) == 1 + 4 + 8 + 16  # One for each history.
    np.testing.assert_allclose(before[:1], untrained().encode(data.states[:1]), atol=1e-5)
    remember = jax.jit(type(world).remember)
    for row in range(252, 268):  # They span two calls of the compiled reader.
        if not data.follows[row]:
            kept = world.blank()
        told = Context(None, data.rewards[row - 1], data.actions[row - 1])
        kept, state = remember(world, kept, data.states[row], told)
        np.testing.assert_allclose(state[0], before[row], atol=1e-5)

    replay, rng = SequenceReplay(), np.random.default_rng(0)
    replay.draw(world, data[:201], rng, 6, 1, 1)  # The log then grows, from within an episode.
    drawn = jax.tree.map(lambda x: x[0], replay.draw(world, data, rng, 6, 1, 200))
    states = jax.jit(type(world).recall)(world, *drawn)[1].reshape(-1, 1, 4)
    known = np.unique(np.vstack([before, after]), axis=0)
    assert np.abs(states - known).max(-1).min(-1).max() < 1e-4


@pytest.mark.slow
def test_exploring_steps_reach_the_memory_with_the_action_that_was_taken():
    policy, explorer = greedy(untrained()).agent, Explorer(log().spaces, np.random.default_rng(0))
    explorer.follow(policy, 1, 0)
    carry, act = policy.init(), jax.jit(type(policy).act)
    for step, previous in enumerate([(0.0, 0), (-1.0, 1), (1.0, 1)]):
        explorer.act(np.ones(1, "f"), not step, None, previous)
        carry, _ = act(policy, carry, np.ones(1), jax.random.key(0), Context(None, *previous))
    np.testing.assert_allclose(explorer._player._carry[0][0], carry[0][0], atol=1e-6)


@pytest.mark.slow
def test_it_learns_to_use_its_rewards_and_every_route_keeps_the_memory(tmp_path):
    path, small = tmp_path / "run.npz", {"rank": 4, "model_width": 16, "max_steps": 600}
    settings = {"memory": TINY["memory"], "rounds": 2, "checkpoint": path, **small}
    first = learn(Levers(), 800, **settings)
    last = learn(Levers(), 1200, **settings)
    np.testing.assert_array_equal(last.data.rewards[:800], first.data.rewards)
    vemodels.save(last.model, tmp_path / "model")
    model = vemodels.load(tmp_path / "model")
    assert model.memory == TINY["memory"]
    # After one pull it knows the lever, and at γ = 0.5 the last three are worth 1.75.
    np.testing.assert_allclose(model.values(log())[1::4].mean(), 1.75, atol=0.25)
    planned = fvi(model, settings=FVISettings(backups=25, width=16, hold=1, draws=1))
    for policy in last.agent, search(model).agent, planned.agent:
        vemodels.save(policy, tmp_path / "policy")
        policy = vemodels.load(tmp_path / "policy")
        assert (collect(Levers(), 80, policy=policy).rewards.reshape(-1, 4)[:, 1:] == 1).all()

    player = last.agent.player()
    for reward in 1, -1:
        player.reset()
        pulled = player([0])
        assert (player([1], reward=reward) == pulled) == (reward == 1)
    with pytest.warns(VemodelsWarning, match="reads rewards"):
        player([1])


@pytest.mark.slow
def test_gvd_adds_the_gap_between_two_heads_of_successor_features():
    def loss(auxiliary):
        networks = replace(untrained().world.networks, memory=GRU(auxiliary=auxiliary))
        params = {
            f"successors{head}_{layer}": {"w": np.zeros(shape), "b": np.full(shape[1], head * 2.0)}
            for head in range(2)
            for layer, shape in enumerate([(4, 16), (16, 1)])
        }
        world = replace(untrained().world, networks=networks, params=params)
        moments = Timeline(log()).at(np.arange(3, 5)[:, None])  # The step that ends an episode.
        return jax.jit(type(world).auxiliary_loss)(world, np.zeros((2, 1, 4)), moments)

    # The observation does not change there, so both heads should say 0. They say 0 and 2.
    assert [loss(None), loss("sf"), loss("gvd")] == pytest.approx([0, 4, 8])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "loss"), [(LatentModel, MLELoss()), (ModelFree, None)])
def test_it_takes_images_with_continuous_or_masked_actions(kind, loss):
    seen = Dict(image=Box(0, 255, (5, 5, 3), np.uint8), dial=Box(0, 1, (2,)))
    frames = jax.tree.map(lambda *each: np.stack(each), *(seen.sample() for _ in range(9)))
    before, after = (jax.tree.map(lambda x, at=at: x[at], frames) for at in (np.s_[:8], np.s_[1:]))
    acted = {"actions": np.zeros((8, 2)), "bounds": [(-1, 1)] * 2}
    if kind is ModelFree:
        acted = {"actions": np.zeros(8, int), "action_masks": np.ones((8, 2), bool)}
    given = {"rewards": np.ones(8), "next_states": after, "num_actions": 2, "discount": 0.9}
    data = Transitions(before, **acted, **given)
    blank = kind(4, width=8, memory=GRU(size=4, window=2, auxiliary="gvd"))._blank(data, loss)
    world = replace(blank, params=type(blank).init.eval_shape(blank, jax.random.key(0)))
    drawn = Sequences(np.zeros((3, 4), "f"), Timeline(data).at(np.arange(9).reshape(3, 3)))
    noise = np.zeros((2, 3, 2), "f")
    error = kind()._checked_loss(loss)
    found = jax.eval_shape(training._loss, world.params, world, error, 0.7, drawn, noise)
    assert found.shape == ()


def test_it_does_not_read_rewards_that_have_lost_their_constant():
    blank = LatentModel(4, **TINY)
    assert blank._blank(log(), None).reads_rewards
    assert not blank._blank(less_constant(log(), 100), None).reads_rewards


@pytest.mark.parametrize("command", [Learn, Run, Compare])
def test_a_gru_brings_the_latent_model_and_skips_the_neural_one(command):
    def pairs(**given):
        grid = {"env": "t-maze", "memory": ["frames", "gru"], "seeds": 1, **given}
        return {(cell.memory, cell.model) for cell in expand(command, grid)}

    assert pairs() == {("frames", "latent"), ("gru", "latent")}
    assert pairs(model=["neural", "latent"]) == pairs() | {("frames", "neural")}


def test_what_cannot_hold_a_gru_says_so(cli):
    assert "--model latent or none" in cli("learn t-maze --memory gru --model neural").refusal
    assert "Give it to learn" in cli("discrepancy t-maze --memory gru").refusal
    assert "sf, gvd" in cli("learn t-maze --memory gru,auxiliary=ld").refusal
    data = collect(gymnasium.make("CartPole-v1"), 200)
    order = np.random.default_rng(0).permutation(200)
    columns = "states", "actions", "rewards", "next_states", "terminated"
    steps = (getattr(data, name)[order] for name in columns)
    shuffled, blank = Transitions(*steps, num_actions=2, discount=0.9), LatentModel(**TINY)
    with pytest.raises(InputError, match="not in order"):
        blank.fit(shuffled)
    with pytest.raises(InputError, match="not in order"):
        learn_online(gymnasium.make("CartPole-v1"), blank, None, greedy, 50, data=shuffled)
    with pytest.raises(InputError, match="single environment"):
        learn_online(gymnasium.make_vec("CartPole-v1", 2), LatentModel(**TINY), None, greedy, 50)


@pytest.mark.slow
def test_a_log_never_judges_it_with_a_blank_memory():
    with pytest.raises(InputError, match="state of its own"):
        evaluate_on_log(log(), tree_search(untrained()).agent)
    backwards = [[2], [1], [0]], [0] * 3, [0] * 3, [[3], [2], [1]]
    with pytest.raises(InputError, match="not in order"):
        vemodels.assess(untrained(), Transitions(*backwards, num_actions=2, discount=0.5))


def test_a_log_of_labels_becomes_one_hot_if_it_is_in_order(cli):
    (cell,) = expand(Learn, {"env": "t-maze", "memory": "gru", "seeds": 1})
    data = collect(open_named("t-maze"), 200)
    np.testing.assert_array_equal(
        stages.tasks.log_as_seen_by(cell, data).states, np.eye(5)[data.states]
    )
    write_log(data, "log.csv")
    pd.read_csv("log.csv").sort_values("state").to_csv("sorted.csv", index=False)
    assert "not in order" in cli("learn t-maze --memory gru --data sorted.csv --seeds 1").refusal


@pytest.mark.slow
def test_a_model_of_one_hot_observations_is_planned_in_for_its_task(cli):
    data = collect(stages.tasks.with_vectors(open_named("t-maze")), 20)
    blank = LatentModel(4, **TINY)
    vemodels.save(blank.with_params(blank.init(jax.random.key(0), data), data), "model.npz")
    (row,) = cli("plan model.npz --env t-maze --max-episode-steps 2 --json").rows
    assert (row["value"], row["scored_episodes"]) == (0, 100)


def test_an_episodes_first_moment_has_its_own_mask():
    steps, masks = ([[0], [1]], [0, 1], [0, 0], [[1], [2]], [0, 1]), np.eye(2, dtype=bool)
    data = Transitions(*steps, num_actions=2, discount=0.9, action_masks=masks)
    np.testing.assert_array_equal(Timeline(data).at(np.arange(2)).action_masks, masks)


def test_every_memory_is_scored_on_episodes_of_one_length():
    cells = expand(Learn, {"env": "tiger", "memory": ["none", "frames", "gru"], "seeds": 1})
    assert {stages.tasks.seen_by(cell).time_limit for cell in cells} == {200}
