"""Which actions a log has tried near a state, under logging rules whose truth is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import InputError, Spaces, Transitions
from vemodels.records.support import Support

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
