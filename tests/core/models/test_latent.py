"""The latent learner on probe tasks whose values are known."""

from dataclasses import replace
from functools import cache, partial

import gymnasium
import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces

import vemodels
from vemodels import (
    InputError,
    LatentModel,
    MLELoss,
    ModelFree,
    MuZeroLoss,
    Transitions,
)
from vemodels._support.seeds import stream
from vemodels.data.replay import Window
from vemodels.environments import collect, evaluate
from vemodels.models.latent import training
from vemodels.models.latent.world import LatentWorld
from vemodels.planners import greedy, search, tree_search
from vemodels.tabular.bellman import action_values

SMALL = {"width": 32, "max_steps": 2500, "learning_rate": 3e-3, "kept_states": 0}
STATES = np.eye(4)
# At γ = 0.8: a reward of 1 for ever, cut by a time limit; a reward of 10 one time in ten, for ever;
# a reward of 1 that ends one time in four; and a choice between the first and the last reward.
VALUES = [5, 5, 1 / (1 - 0.8 * 0.75), 4]
step = jax.jit(LatentWorld.step)


@cache
def probes():
    rng, count = np.random.default_rng(0), 40_000
    state, action = np.arange(count) // 5 % 4, rng.integers(2, size=count)
    reward = np.choose(state, [1, 10 * (rng.random(count) < 0.1), 1, action])
    terminated = np.choose(state, [0, 0, rng.random(count) < 0.25, action])
    following = np.where(state == 3, 0, state)
    steps = STATES[state], action, reward, STATES[following], terminated, np.arange(count) % 5 == 4
    return Transitions(*steps, num_actions=3, discount=0.8)  # The third is never taken.


@pytest.mark.slow
@pytest.mark.parametrize("kind", [LatentModel, ModelFree])
def test_values_are_means_under_random_rewards_terminations_and_truncation(kind, tmp_path):
    model = kind(4, **SMALL).fit(probes())
    np.testing.assert_allclose(model.values(STATES), VALUES, rtol=0.08)
    assert greedy(model).agent.player()(STATES[3]) == 0
    if kind is LatentModel:
        _, rewards, continuation = step(model.world, None, model.encode(STATES), np.ones(4, int))
        np.testing.assert_allclose(rewards, 1, atol=0.12)
        np.testing.assert_allclose(continuation, [1, 1, 0.75, 0], atol=0.04)
    vemodels.save(model, tmp_path / "model")
    loaded = vemodels.load(tmp_path / "model")
    assert type(loaded) is kind
    more = [replace(model, max_steps=5).fit(probes(), start=each) for each in (model, loaded)]
    np.testing.assert_array_equal(*(each.values(STATES) for each in more))


@pytest.mark.slow
def test_a_fit_is_updates_of_a_state_which_they_leave_as_it_was():
    data, blank = probes(), LatentModel(4, **SMALL | {"max_steps": 50}, anneal=False)
    trainer, first = blank.trainer(data), blank.init_state(data, seed=1)
    fitted, rates = blank.fit(data, seed=1), np.full(25, blank.learning_rate, np.float32)
    for _ in range(2):
        rng = stream(1, "minibatches")
        halfway, _ = trainer.update(first, data, rng, rates)
        last, history = trainer.update(halfway, data, rng, rates)
        assert history == [(25, fitted.record.loss)]
        model = blank.with_state(last, data, fitted.record)
        np.testing.assert_array_equal(model.values(STATES), fitted.values(STATES))


@pytest.mark.slow
def test_a_users_own_loop_gives_a_model_that_saves(tmp_path):
    data, blank, optimiser = probes(), LatentModel(4, **SMALL), optax.adam(0.01)

    def loss(params):
        world = blank.apply(params, data)
        return jax.numpy.square(world.value(world.encode(STATES)) - np.array(VALUES)).mean()

    def update(now, _):
        change, moments = optimiser.update(jax.grad(loss)(now[0]), now[1])
        return (optax.apply_updates(now[0], change), moments), None

    first = blank.init(jax.random.key(0), data)
    (params, _), _ = jax.jit(lambda x: jax.lax.scan(update, (x, optimiser.init(x)), length=300))(
        first
    )
    vemodels.save(blank.with_params(params, data), tmp_path / "model")
    np.testing.assert_allclose(vemodels.load(tmp_path / "model").values(STATES), VALUES, rtol=0.02)
    with pytest.raises(InputError, match="names and shapes"):
        replace(blank, rank=3).with_params(params, data)


@pytest.mark.slow
def test_going_on_from_a_fit_keeps_its_function_on_a_wider_log():
    data = probes()
    first = LatentModel(4, **SMALL | {"max_steps": 100}).fit(data)
    wider = Transitions(
        9 * data.states, data.actions, 9 * data.rewards, data.states, num_actions=3, discount=0.8
    )
    # Only the running average of the weights moves, by a twenty-fifth of its lag.
    again = replace(first, max_steps=1, learning_rate=1e-12).fit(wider, start=first)
    np.testing.assert_allclose(again.values(STATES), first.values(STATES), rtol=0.02)
    with pytest.raises(InputError, match="start must have"):
        replace(first, rank=5).fit(data, start=first)


@pytest.mark.slow
def test_offline_a_policy_never_takes_a_discrete_action_that_the_log_lacks_there():
    """Every logged step costs, so an untried action with its first value of 0 looks best."""
    rng = np.random.default_rng(0)
    state = rng.integers(2, size=2000)
    action = np.where(state == 0, 0, rng.integers(2, size=2000))
    steps = STATES[state], action, action / 2 - 1, STATES[state]
    model = LatentModel(4, **SMALL, trace=0).fit(Transitions(*steps, num_actions=3, discount=0.8))
    np.testing.assert_allclose(model.values(STATES[:2]), [-5, -2.5], rtol=0.05)
    for planner in greedy, search, tree_search:
        assert list(map(planner(model).agent.player(), STATES[:2])) == [0, 1]


@pytest.mark.slow
def test_continuous_actions_find_the_optimum_but_stay_near_a_narrow_log():
    """The best action is 4 in both states, and in the second the log has only those near 2."""
    rng = np.random.default_rng(0)
    state = rng.integers(2, size=4000)
    action = np.where(state == 0, rng.uniform(1, 5, 4000), rng.normal(2, 0.1, 4000))
    steps = STATES[state], action[:, None], -np.square(action - 4), STATES[state], np.ones(4000)
    data = Transitions(*steps, num_actions=1, discount=0.8, bounds=[(1, 5)])
    model = LatentModel(4, **SMALL).fit(data, MLELoss())  # Its values train no encoder.
    for planner in greedy, search:
        wide, narrow = map(planner(model).agent.player(), STATES[:2])
        assert wide == pytest.approx([4], abs=0.25)
        assert 2 < narrow[0] < 2.5
    with pytest.raises(InputError, match="planner search"):
        tree_search(model)


@pytest.mark.slow
def test_each_head_learns_the_exact_values_of_its_own_policy(random_mdp):
    mdp = random_mdp(1, states=4, actions=2, discount=0.7, ends=True)
    log, seen = collect(mdp, 20_000), np.eye(4, dtype=np.float32)
    steps = seen[log.states], log.actions, log.rewards, seen[log.next_states], log.terminated
    data = Transitions(*steps, log.truncated, num_actions=2, discount=0.7)
    model = LatentModel(
        8, width=32, max_steps=2000, learning_rate=3e-3, supported=False, kept_states=0
    )
    world = model.fit(data, MuZeroLoss(policies=3)).world

    @jax.jit
    def policies_and_heads(world):
        values = world.run(world.networks.action_values, world.encode(seen))
        return world.run(world.networks.random_policies, world.flat(seen)), values

    policies, heads = (np.array(each, float) for each in policies_and_heads(world))
    policies /= policies.sum(-1, keepdims=True)
    values = map(mdp.evaluate, policies.swapaxes(0, 1))
    exact = np.array([action_values(mdp, each).T for each in values])
    heads *= float(world.units.reward)
    gaps = np.abs(exact[:, None] - exact).max((2, 3))
    assert gaps[np.triu_indices(3, 1)].min() > 0.2  # So no head could pass for another.
    assert np.abs(heads.swapaxes(0, 1)[1:] - exact).max() < 0.1  # Head 0 is the greedy one.


class Signals(gymnasium.Env):
    """It pays for naming the lit row of an image, and for repeating a discrete part."""

    observation_space = spaces.Dict(
        lamp=spaces.Box(0, 255, (24, 24, 3), np.uint8), word=spaces.Discrete(2)
    )
    action_space = spaces.MultiDiscrete([3, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer, lamp = self.np_random.integers([3, 2]), np.zeros((24, 24, 3), np.uint8)
        lamp[11 * self.answer[0] + 1] = 255
        self.shown = {"lamp": lamp, "word": self.answer[1]}
        return self.shown, {}

    def step(self, action):
        return self.shown, float((action == self.answer).sum()), True, False, {}


@pytest.mark.slow
def test_images_and_discrete_parts_reach_a_saved_policy_with_compound_actions(tmp_path):
    env = Signals()
    model = LatentModel(8, **SMALL | {"max_steps": 300}, unroll=1).fit(collect(env, 500))
    vemodels.save(search(model).agent, tmp_path / "policy")
    policy = vemodels.load(tmp_path / "policy")
    assert evaluate(env, policy, 20).mean_return == 2
    np.testing.assert_array_equal(policy.player()(env.reset(seed=3)[0]), env.answer)


def test_windows_stop_at_the_end_of_their_episode():
    steps = np.arange(5.0)[:, None], [0, 1, 0, 1, 0], np.arange(5), np.arange(1.0, 6)[:, None]
    data = Transitions(*steps, [0, 1, 0, 0, 0], num_actions=2, discount=0.5)
    window = Window.starting_at(data, np.array([0, 2]), 3)
    assert window.observations[..., 0].T.tolist() == [[0, 1, 2, 2], [2, 3, 4, 5]]
    assert window.mask.T.tolist() == [[1, 1, 0], [1, 1, 1]]
    assert window.continuation[1].tolist() == [0, 1]


def test_slips_are_refused():
    data = probes()
    with pytest.raises(InputError, match="is not a loss for a latent model"):
        LatentModel().fit(data, vemodels.GaussianLoss())
    with pytest.raises(InputError, match="takes no loss"):
        ModelFree().fit(data, MuZeroLoss())
    with pytest.raises(InputError, match="Lower its width"):
        LatentModel(width=10**6).fit(data)
    with pytest.raises(InputError, match="not fitted"):
        search(LatentModel())


def test_only_the_widest_layer_of_an_image_encoder_decays(monkeypatch):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(9, 8, 8, 1), dtype=np.uint8)
    steps = images[:-1], np.arange(8) % 2, rng.random(8), images[1:]
    data = Transitions(*steps, num_actions=2, discount=0.9)
    blank = LatentModel(2, width=4, unroll=1, batch_size=2)
    trainer, first = blank.trainer(data), blank.init_state(data)

    def updated():
        state, _ = trainer.update(first, data, stream(0, "minibatches"), np.float32([0.1]))
        return jax.device_get(state.adam.params)

    decayed = updated()
    monkeypatch.setattr(training, "_IMAGE_DECAY", 0)
    expected = updated()
    encoder = [layer for name, layer in expected.items() if name.startswith("encoder")]
    widest = max(encoder, key=lambda layer: len(layer.get("w", ())))
    widest["w"] = widest["w"] * (1 - 0.5 * 0.1)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-6), decayed, expected)
