"""Which actions a log has tried near a state, under logging rules whose truth is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import InputError, Spaces, Transitions
from vemodels.data.classifiers import missed_rule
from vemodels.data.coverage import ContinuousSupport, Support

RULES = {
    "straight": lambda x: x[:, 0] > 0.3,
    "slanted": lambda x: x @ np.cos(np.arange(x.shape[1])) > 0.2,
    "round": lambda x: np.hypot(x[:, 0], x[:, 1]) > 1.2,
    "crossed": lambda x: x[:, 0] * x[:, 1] > 0,
    "wavy": lambda x: x[:, 1] > np.sin(2 * x[:, 0]),
}


def fitted(chance, size):
    """The support of a log that takes action 1 with `chance(states)`, and some new states."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(3000, size))
    actions = 1 * (rng.random(3000) < chance(states))
    data = Transitions(states, actions, actions, states, num_actions=3, discount=0.9)
    return Support.of(data, rng), rng.normal(size=(2000, size))


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 15])
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_only_a_rule_that_explores_supports_two_actions(rule, size):
    def share_with_both(slips):
        support, states = fitted(lambda x: (1 - slips) * rule(x) + slips / 2, size)
        tried = support.near(states).tried > 0
        assert not tried[:, 2].any()
        return tried[:, :2].all(1).mean()

    assert share_with_both(0) < 0.04
    assert share_with_both(0.3) > 0.75


INTRICATE = {
    "stripes": lambda x: np.floor(8 * x[:, 0]) % 2,
    "a chequerboard": lambda x: np.floor(x[:, 3:5]).sum(1) % 2,
    "a parity": lambda x: (x[:, :3] > 0).sum(1) % 2,
    "waves across every coordinate": lambda x: np.sin(x.sum(1)) > 0,
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", INTRICATE.values(), ids=INTRICATE)
def test_an_intricate_rule_is_learned_and_does_not_look_like_exploration(rule):
    support, states = fitted(rule, 10)
    assert (support.near(states).tried > 0).sum(1).mean() < 1.01
    assert support.unexplored > 0.99
    kept = jax.jit(Support.restrict)(support, jnp.asarray(states), np.zeros(len(states), int))
    assert np.mean(kept == rule(states)) > 0.9


def test_holding_an_action_in_states_that_change_slowly_is_no_rule():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(100, 3)).repeat(30, 0) + 0.01 * rng.normal(size=(3000, 3))
    actions, is_last = rng.integers(2, size=300).repeat(10), np.arange(3000) % 30 == 29
    steps = states, actions, actions, np.roll(states, -1, 0), None, is_last
    blocks = Transitions(*steps, num_actions=2, discount=0.9).episodes
    assert not missed_rule(states, actions[:, None] - 0.5, blocks).coordinates
    assert missed_rule(states, actions[:, None] - 0.5, np.arange(3000)).coordinates


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "deviations", "left", "right"),
    [
        (np.cos, lambda x, u: 0 * u, [0, 0, 0], [0, 0, 0]),
        (np.cos, lambda x, u: u / 2, [-0.5, 0.1, 0.5], [-0.5, 0.1, 0.5]),
        (np.cos, lambda x, u: u / 2 * (x > 0), [0, 0, 0], [-0.5, 0.1, 0.5]),
        (np.negative, lambda x, u: u / 10 + np.sign(u) / 2, [-0.6, 0.5, 0.6], [-0.6, 0.5, 0.6]),
    ],
    ids=["a rule", "noise", "noise on one side", "a gap"],
)
def test_a_continuous_action_is_kept_to_what_was_tried_nearby(rule, deviations, left, right):
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-1, 1, (2, 2000, 1))
    actions = rule(x) + deviations(x, u)
    data = Transitions(x, actions, u[:, 0], x, num_actions=1, bounds=[(-2, 2)], discount=0.9)
    states = np.repeat([-0.5, 0.5], 3)[:, None]
    wanted = rule(states) + np.tile([-3, 0.1, 3], 2)[:, None]
    support = ContinuousSupport.of(data, rng)
    kept = jax.jit(ContinuousSupport.restrict)(support, states, wanted) - rule(states)
    assert kept.ravel() == pytest.approx([*left, *right], abs=0.09)
    assert support.unexplored == pytest.approx(np.mean([not any(left), not any(right)]), abs=0.15)


def test_a_log_of_random_actions_is_alike_everywhere():
    assert fitted(lambda x: 0.3, 15)[0].is_uniform


def test_compiled_code_replaces_just_the_actions_that_were_never_tried():
    support, states = fitted(lambda x: 0.5 * (x[:, 0] > 0), 2)
    states, ones = (
        states[np.abs(states[:, 0]) > 0.5],
        np.ones((np.abs(states[:, 0]) > 0.5).sum(), int),
    )
    kept = jax.jit(Support.restrict)(support, jnp.asarray(states), ones)
    assert np.array_equal(kept, states[:, 0] > 0)


def test_a_damaged_tree_is_refused():
    stored = fitted(RULES["straight"], 2)[0].pack()
    Support.unpack(stored, spaces := Spaces(2, 3, True))
    stored["tree"]["children"] += 1
    with pytest.raises(InputError, match="children"):
        Support.unpack(stored, spaces)
