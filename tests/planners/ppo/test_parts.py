import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from vemodels import InputError, Spaces, gru
from vemodels.environments import TMaze, tabular_dynamics
from vemodels.environments.dynamics import begin, draw_keys
from vemodels.environments.rollout import Experience
from vemodels.planners import PPOSettings
from vemodels.planners.ppo import runners
from vemodels.planners.ppo.learner import (
    Learner,
    LearnerState,
    Moments,
    Probes,
    Rates,
    Rollout,
    Targets,
)
from vemodels.planners.ppo.network import Carry, Categorical, Gaussian
from vemodels.planners.ppo.settings import METHODS
from vemodels.planners.ppo.trainer import PPOResult


def test_memory_is_reset_alike_in_acting_and_in_replay():
    """With no weights and gates of ½, a step halves the state and adds half of tanh x."""
    inputs, ended = np.zeros((4, 1, 3)), np.array([[0], [1], [0], [0]], bool)
    inputs[:, 0, 2] = np.arctanh([0.2, 0.4, 0.6, 0.8])
    weights, hidden = jnp.zeros((1, 3)), jnp.zeros((1, 1))
    replayed = gru.replay(weights, hidden, inputs, ended)
    acted = []
    for x, is_last in zip(inputs, ended, strict=True):
        hidden = gru.step(weights, hidden, x)
        acted.append(hidden.item())
        hidden = gru.forget(hidden, is_last)
    np.testing.assert_allclose([acted, replayed.ravel()], [[0.1, 0.25, 0.3, 0.55]] * 2, 1e-6)


def test_replay_has_the_gradients_of_a_textbook_gru():
    rng = np.random.default_rng(0)
    arguments = [rng.normal(size=shape) for shape in [(4, 12), (3, 4), (7, 3, 12)]]
    ended, probe = rng.random((7, 3)) < 0.3, rng.normal(size=(7, 3, 4))

    def textbook(weights, hidden, inputs):
        def step(h, now):
            x, g = now[0], h @ weights
            reset = jax.nn.sigmoid(x[:, :4] + g[:, :4])
            keep = jax.nn.sigmoid(x[:, 4:8] + g[:, 4:8])
            h = keep * h + (1 - keep) * jnp.tanh(x[:, 8:] + reset * g[:, 8:])
            return h * (1 - now[1][:, None]), h

        return (jax.lax.scan(step, hidden, (inputs, ended))[1] * probe).sum()

    def ours(*arguments):
        return (gru.replay(*arguments, ended) * probe).sum()

    with jax.enable_x64():
        found = [jax.jit(jax.value_and_grad(f, (0, 1, 2)))(*arguments) for f in (ours, textbook)]
    for one, other in zip(*map(jax.tree.leaves, found), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-10)


def random_agent(method, observation_size, num_actions):
    settings = PPOSettings(hidden=5, features=2, copies=3, minibatches=1, scale_rewards=False)
    spaces = Spaces(observation_size, num_actions, vectors=True)
    learner = Learner.of(METHODS[method], spaces, settings, shares_layer=False)
    rng, shapes = np.random.default_rng(0), jax.eval_shape(learner.network.init, jax.random.key(0))
    params = jax.tree.map(lambda x: 0.5 * rng.normal(size=x.shape).astype(x.dtype), shapes)
    return learner, LearnerState(params, *[None] * 5)


@pytest.mark.slow
def test_replay_gives_the_states_in_which_the_agent_acted():
    dynamics, rng = tabular_dynamics(TMaze(), step_limit=5), np.random.default_rng(0)
    learner, state = random_agent("rnn", dynamics.observation_size, dynamics.num_actions)
    run = runners.Run(state, learner.network.blank(3), None, begin(dynamics, draw_keys(rng, 3)))
    act = jax.jit(runners.act, static_argnums=(0, 1))
    for _ in range(2):  # The second rollout begins in mid-episode.
        draws = runners.Draws(rng.random((12, 3)), draw_keys(rng, 2, 12, 3), None)
        run, (first, seen, states, _) = act(dynamics, learner, run, draws)
    ended = seen.terminated | seen.truncated
    assert ended.any()
    assert first.hidden.any()
    replay = jax.jit(learner.network.replay)
    replayed = replay(state.params, first, seen.observations, seen.actions, ended)
    np.testing.assert_allclose(replayed, states, atol=1e-5)


@pytest.mark.slow
def test_one_step_returns_bootstrap_from_the_episodes_own_next_observation():
    (learner, state), rng = random_agent("rnn", 2, 3), np.random.default_rng(0)
    network, rates = learner.network, Rates.at(0, PPOSettings(first_lambda=0), 0.9)
    terminated, truncated = np.zeros((2, 8, 3), bool)
    terminated[1, 0] = truncated[2, 1] = truncated[5, 0] = True
    ended, (shown, last) = terminated | truncated, rng.normal(size=(2, 9, 3, 2))
    later, actions = np.where(ended[..., None], last[1:], shown[1:]), rng.integers(3, size=(8, 3))
    seen = Experience(shown[:-1], actions, rng.normal(size=(8, 3)), later, terminated, truncated)

    @jax.jit
    def returns_and_next_values(state, seen):
        params, first = state.params, network.blank(3)
        states = network.replay(params, first, seen.observations, actions, ended)
        after = network.step(params, Carry(states, np.eye(3)[actions]), later)
        targets = learner.targets(state, Rollout(first, seen, states), rates)
        return targets.returns, network.predictions(params, after)

    returns, values = jax.device_get(returns_and_next_values(state, seen))
    expected = seen.rewards + 0.9 * ~seen.terminated * values["critic"][..., 0, 0]
    np.testing.assert_allclose(returns["critic"][..., 0, 0], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["rnn", "ld", "sf", "gvd"])
def test_each_method_has_its_own_terms_in_the_loss(method):
    (learner, state), rng = random_agent(method, 2, 3), np.random.default_rng(1)
    network, first = learner.network, learner.network.blank(3)
    steps = rng.normal(size=(4, 3, 2)), rng.integers(3, size=(4, 3)), np.zeros((4, 3), bool)

    @jax.jit
    def outputs(params):
        states = network.replay(params, first, *steps)
        return network.policy(params, states), network.predictions(params, states)

    logs, values = jax.device_get(outputs(state.params))
    returns = {name: rng.normal(size=value.shape) for name, value in values.items()}
    old, advantages = rng.normal(-1, 0.5, (4, 3)), stats.zscore(rng.normal(size=(4, 3)), None)
    ratios = np.exp(np.take_along_axis(logs, steps[1][..., None], -1)[..., 0] - old)
    capped = np.where(advantages > 0, np.minimum(ratios, 1.2), np.maximum(ratios, 0.8))
    expected = -(capped * advantages).mean() - 0.1 * stats.entropy(np.exp(logs), axis=-1).mean()
    for name, value in values.items():
        weight = {"critic": 0.5, "successors": 0.25}[name]
        expected += weight * np.square(value - returns[name]).sum() / 12
        if (method, name) in [("ld", "critic"), ("gvd", "successors")]:
            expected += 0.7 * np.square(np.diff(value, axis=2)).sum() / 12
    rates = Rates.at(
        0, PPOSettings(entropy_weight=0.1, successor_weight=0.25, discrepancy_weight=0.7), 0.9
    )
    seen = Experience(*steps[:2], None, None, steps[2], steps[2])
    batch = Targets(seen, old, 3 * advantages + 1, returns)
    loss = jax.jit(learner.loss)
    total, logged = loss(state.params, first, batch, rates)
    assert total == pytest.approx(expected, 1e-4)
    errors = {name: np.square(values[name] - returns[name]).sum() / 12 for name in values}
    gaps = [np.square(np.diff(v, axis=2)).sum() / 12 for v in values.values() if v.shape[2] == 2]
    wanted = [errors["critic"], errors.get("successors", np.nan), *(gaps or [np.nan])]
    np.testing.assert_allclose(logged, wanted, rtol=1e-4)
    unscaled = rates._replace(scale_advantages=False)
    expected -= 2 * (capped * advantages).mean()
    assert loss(state.params, first, batch, unscaled)[0] == pytest.approx(expected, 1e-4)
    assert ("successors" in values) == (method in ("sf", "gvd"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ld", "gvd"])
def test_the_heads_of_a_pair_share_no_weight(method):
    learner, state = random_agent(method, 2, 3)
    name = {"ld": "critic", "gvd": "successors"}[method]

    def used_by(head):
        def output(params):
            return learner.network.predictions(params, np.ones((1, 5)))[name][:, head].sum()

        gradients = jax.jit(jax.grad(output))(state.params)
        return {layer for layer in gradients if any(map(np.any, gradients[layer].values()))}

    first, second = used_by(0), used_by(1)
    assert first
    assert second
    assert not first & second


@pytest.mark.parametrize(("kind", "expected"), [("differences", [1, 3]), ("observations", [1, 2])])
def test_the_cumulants_of_each_feature_type(kind, expected):
    seen = Experience(np.ones(2), None, np.zeros(()), np.array([2.0, 4]), None, None)
    rates = Rates.at(0, PPOSettings(feature_type=kind), 0.5)
    cumulants, _ = Probes(np.eye(2), None).signal(seen, rates.discount, rates.differenced)
    assert cumulants.tolist() == expected


def test_the_distributions_agree_with_scipy():
    rng, chances = np.random.default_rng(0), np.array([0.5, 0, 0.2, 0.3])
    discrete = Categorical(4)
    drawn = discrete.sample(jnp.log(chances), discrete.noise(rng, 20_000))
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, chances, atol=0.01)
    normal, parameters = Gaussian(2), np.array([[1.0, -2.0], np.log([0.5, 3.0])])
    oracle = stats.multivariate_normal([1, -2], np.diag([0.25, 9]))
    drawn = np.asarray(normal.sample(parameters, normal.noise(rng, 20_000)))
    np.testing.assert_allclose([drawn.mean(0), drawn.std(0)], [[1, -2], [0.5, 3]], atol=0.06)
    densities = jax.jit(normal.log_density)(parameters, drawn)
    np.testing.assert_allclose(densities, oracle.logpdf(drawn), rtol=1e-4)
    assert normal.entropy(parameters) == pytest.approx(oracle.entropy())


def test_running_moments_are_those_of_all_the_batches():
    batches = np.random.default_rng(0).normal(np.arange(3)[:, None, None, None], 2, (3, 5, 4, 2))
    moments, including = Moments.blank(2), jax.jit(Moments.including)
    for batch in batches:
        moments = including(moments, batch)
    np.testing.assert_allclose(moments.mean, batches.mean((0, 1, 2)), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, batches.var((0, 1, 2)), rtol=1e-5)


def test_returns_span_rollouts_and_truncated_episodes_count():
    def steps(rewards, terminated, truncated):
        rewards, *ends = (np.array(column)[:, None] for column in (rewards, terminated, truncated))
        return Experience(None, None, rewards * 1.0, None, *(end == 1 for end in ends))

    tally = jax.jit(runners.tally)
    returns_so_far, sums = tally(
        runners.ReturnTally.blank(1), steps([1, 2, 4], [0, 1, 0], [0, 0, 0]), 0.5
    )
    assert sums.tolist() == [1, 3, 2]
    _, sums = tally(returns_so_far, steps([8, 16, 1], [0, 0, 0], [0, 1, 0]), 0.5)
    assert sums.tolist() == [1, 28, 12]


def test_the_final_value_reaches_back_until_it_has_enough_episodes():
    def result(episodes):
        counts, returns = np.full(100, episodes), np.arange(100.0)
        return PPOResult(np.arange(1, 101), counts, counts * returns, counts, None, None)

    assert (result(50).value, result(2).value, result(2).discounted_value) == (97, 92, 1)
    assert np.isnan(result(0).value)
    np.testing.assert_array_equal(result(2).curve(2), [[50, 100], [24.5, 74.5]])


def test_the_rate_falls_in_pretraining_and_again_after_it():
    settings = PPOSettings(steps=24, pretrain_steps=7, copies=4, rollout_steps=1, learning_rate=1)
    rates = [Rates.at(update, settings, 0.9) for update in range(settings.updates)]
    assert [r.learning_rate for r in rates] == [1, 0.5, 1, 0.75, 0.5, 0.25]
    assert [r.rewarded for r in rates] == [False] * 2 + [True] * 4


def test_the_entropy_weight_falls_geometrically():
    settings = PPOSettings(
        steps=16, copies=4, rollout_steps=1, entropy_weight=8, entropy_decay=1 / 16
    )
    assert [Rates.at(update, settings, 0.9).entropy_weight for update in range(4)] == [8, 4, 2, 1]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"copies": 6}, "multiple of minibatches"),
        ({"first_lambda": 1.5}, r"in \[0, 1\]"),
        ({"discrepancy_weight": float("nan")}, "at least 0"),
        ({"steps": 10, "pretrain_steps": 11}, "Raise steps"),
        ({"feature_type": "diferences"}, "Did you mean 'differences'"),
        ({"hidden": 10**6}, "Lower one"),
    ],
)
def test_bad_settings_are_refused(bad, message):
    with pytest.raises(InputError, match=message):
        PPOSettings(**bad)
