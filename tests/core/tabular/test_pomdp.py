import numpy as np
import pytest

from vemodels.errors import InputError
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, Memory

FIELDS = {
    "transitions": [[[0, 1], [0, 1]]],
    "emissions": [[1], [1]],
    "rewards": [[1, 5]],
    "discount": 0.9,
}


def test_a_terminal_state_pays_nothing_and_leads_nowhere():
    given = np.array(FIELDS["transitions"], dtype=float)
    pomdp = POMDP(**FIELDS | {"transitions": given}, terminal=[0, 1])
    assert pomdp.mdp.evaluate([0, 0]).tolist() == [1, 0]
    assert not pomdp.transitions[0, 1].any()
    assert given[0, 1, 1] == 1


def test_another_discount_reaches_the_mdp_and_spares_the_original():
    pomdp = POMDP(**FIELDS)
    assert pomdp.mdp.discount == 0.9
    assert pomdp.with_discount(0.5).mdp.evaluate([0, 0]) == pytest.approx([6, 10])
    assert pomdp.mdp.discount == 0.9


def test_an_mdp_keeps_its_values_as_a_pomdp():
    rng = np.random.default_rng(0)
    mdp = MDP(
        rng.dirichlet(np.ones(3), (2, 3)),
        rng.normal(size=(2, 3)),
        0.9,
        continuation=rng.random((2, 3)),
    )
    pomdp = POMDP.from_mdp(mdp, observations=[0, 1, 0])
    assert pomdp.observation_names == ("0", "1", "end")
    assert pomdp.mdp.evaluate([0, 1, 1, 0]) == pytest.approx([*mdp.evaluate([0, 1, 1]), 0])


def test_an_mdp_with_a_forbidden_action_is_refused():
    with pytest.raises(InputError, match="forbids action 1 in state 0"):
        POMDP.from_mdp(MDP(np.ones((2, 1, 1)), np.ones((2, 1)), 0.9, allowed=[[1], [0]]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[[0, 1], [0, 0]]]}, r"transitions\[0, 1\] sums to 0"),
        ({"emissions": [[1], [1], [1]]}, r"transitions must have shape \[any, 3, 3\]"),
        ({"rewards": [[1, np.nan]]}, "must be finite"),
        ({"rewards": [[1, 2], [3]]}, "rectangular"),
        ({"discount": 1}, "discount"),
        ({"start": [1, 1]}, "start sums to 2"),
        ({"action_names": ["a", "b"]}, "2 names for 1 actions"),
    ],
)
def test_a_bad_pomdp_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        POMDP(**FIELDS | change)


def test_a_memory_that_does_not_fit_is_told_both_sizes():
    with pytest.raises(InputError, match=r"actions=2, observations=3.*actions=1, observations=1"):
        Memory(np.ones((2, 3, 1, 1))).check_fits(POMDP(**FIELDS))
    with pytest.raises(InputError, match=r"\[A, O, M, M\]"):
        Memory(np.ones((1, 1, 2, 1)))
