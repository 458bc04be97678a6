"""Plans from a log that an unknown policy made."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from vemodels import (
    MLELoss,
    NeuralModel,
    Prediction,
    Transitions,
    VemodelsWarning,
    World,
    load,
    register_format,
    save,
)
from vemodels.environments import read_log
from vemodels.planners import FVISettings, fvi, greedy
from vemodels.policies import sampled_actions

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::vemodels.VemodelsWarning")]

QUICK = FVISettings(hold=1, backups=50, width=16, learning_rate=0.02)


@pytest.fixture(scope="module")
def data():
    """Action 1 pays, but is never taken where obs_1 is 0. A fifth of the steps terminate."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"obs_0": rng.normal(size=2000), "obs_1": rng.integers(2, size=2000)})
    actions = frame.obs_1 * rng.integers(2, size=2000)
    frame = frame.assign(action=actions, reward=actions, terminated=rng.random(2000) < 0.2)
    return read_log(frame, discount=0.9)


@pytest.fixture(scope="module")
def model(data):
    return NeuralModel(2, max_steps=1000, kept_states=200).fit(data, MLELoss())


def test_random_terminations_are_learned_without_next_states(model, data):
    rolled = model.rollout(data.states, data.actions[None])
    assert rolled.continuation.mean() == pytest.approx(0.8, abs=0.03)


def test_a_plan_takes_an_action_only_where_the_log_has(model, data, tmp_path):
    save(model, tmp_path / "model")
    plan = fvi(load(tmp_path / "model"), settings=QUICK)
    save(plan.agent, tmp_path / "policy")
    states = data.states[:64]
    assert np.array_equal(sampled_actions(load(tmp_path / "policy"), states, 0), states[:, 1])
    # With action 1 everywhere, the value would be 1 / (1 − 0.9 × 0.8), or 3.6.
    assert plan.mean_value < 2.5


@register_format("a model that the log cannot refute")
class Tempting(World):
    """It pays x for the action a = x, and more for any larger one."""

    def step(self, key, states, actions):
        return Prediction(states, (5 * actions - 4 * states)[:, 0], jnp.ones(len(states)))


@register_format("a model of images that prefers action 0")
class Biased(Tempting):
    def encode(self, observations):
        return observations[:, 0, 0].astype(np.float32)

    def value(self, states):
        return states[:, 0]

    def prior(self, states):
        return jnp.tile(jnp.array([1.0, 0]), (len(states), 1))


def test_a_plan_keeps_a_continuous_rule_that_never_explores(tmp_path):
    """The log's rule is a = x, which earns 0 on average."""
    x = np.random.default_rng(0).uniform(-1, 1, 1000)
    frame = pd.DataFrame({"obs_0": x, "action": x, "reward": x, "truncated": False})
    log = read_log(frame, discount=0.9)
    save(Tempting(spaces=log.spaces, discount=0.9).covering(log), tmp_path / "model")
    with pytest.warns(VemodelsWarning, match="keeps the log's own rule"):
        plan = fvi(load(tmp_path / "model"), settings=QUICK)
    save(plan.agent, tmp_path / "policy")
    states = np.linspace(-0.9, 0.9, 7, dtype=np.float32)[:, None]
    assert sampled_actions(load(tmp_path / "policy"), states, 0) == pytest.approx(states, abs=1e-3)
    assert abs(plan.mean_value) < 1


def test_a_plan_from_images_keeps_a_rule_that_never_explores(tmp_path):
    """The log moves towards the bright half of a noisy picture."""
    rng = np.random.default_rng(0)
    sides, images = rng.integers(2, size=340), rng.integers(60, size=(340, 8, 8, 1), dtype=np.uint8)
    images[sides == 0, :4] += 150
    images[sides == 1, 4:] += 150
    log = Transitions(
        images[:300], sides[:300], rng.normal(size=300), images[1:301], num_actions=2, discount=0.9
    )
    save(Biased(spaces=log.spaces, discount=0.9).covering(log), tmp_path / "model")
    save(greedy(load(tmp_path / "model")).agent, tmp_path / "policy")
    assert list(map(load(tmp_path / "policy").player(), images[300:])) == sides[300:].tolist()


def test_steps_that_are_not_offline_are_not_examined(model, data):
    steps = data.states, data.actions, data.rewards, data.next_states
    collected = Transitions(*steps, num_actions=2, discount=0.9, is_offline=False)
    assert model.world.covering(collected).coverage.support is None
