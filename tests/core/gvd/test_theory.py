"""What the paper proves, and where its proofs stop."""

from itertools import product

import numpy as np
import pytest

from vemodels.environments.tasks.small_pomdps import ParityCheck, TMaze
from vemodels.gvd import ClosedLoop, draw_discounts, random_policy
from vemodels.tabular.pomdp import POMDP, Memory

ZERO = 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_every_discrepancy_is_zero_on_an_mdp(seed):
    rng = np.random.default_rng(seed)
    pomdp = POMDP(
        rng.dirichlet(np.full(4, 0.5), (2, 4)),
        rng.permutation(np.eye(4)),
        rng.normal(size=(2, 4, 4)),
        rng.uniform(0.5, 0.99),
        terminal=[0, 0, 0, seed % 2],
    )
    loop = ClosedLoop(pomdp, random_policy(pomdp, seed=seed))
    for cumulants in ("reward", "one-hot", rng.normal(size=(4, 4))):
        assert loop.discrepancy(cumulants) < ZERO
        assert loop.discrepancy(cumulants, rng.uniform(0, 0.99, 4)) < ZERO


@pytest.mark.parametrize("discount", [0.1, 0.5, 0.9, 0.99])
def test_a_constant_discount_is_blind_to_parity(discount):
    pomdp = ParityCheck().pomdp
    for seed in range(5):
        loop = ClosedLoop(pomdp, random_policy(pomdp, seed=seed))
        assert loop.discrepancy("reward", discount) < ZERO  # Theorem 4
        assert loop.discrepancy("one-hot", discount) < ZERO  # Theorem 5


@pytest.mark.parametrize("seed", range(5))
def test_discounts_that_depend_on_the_observation_detect_parity(seed):
    pomdp = ParityCheck().pomdp
    loop = ClosedLoop(pomdp, random_policy(pomdp, seed=seed))
    assert loop.discrepancy("one-hot", draw_discounts(pomdp, seed=seed)) > 1e-4  # Theorem 6


def test_the_uniform_policy_hides_parity_even_from_gvd():
    pomdp = ParityCheck().pomdp
    loop = ClosedLoop(pomdp, np.full((7, 2), 0.5))
    assert loop.discrepancy("one-hot", draw_discounts(pomdp)) < ZERO


def test_several_discount_vectors_give_the_root_mean_square():
    pomdp = ParityCheck().pomdp
    loop, discounts = ClosedLoop(pomdp, random_policy(pomdp)), draw_discounts(pomdp)
    each = [loop.discrepancy("one-hot", row) for row in discounts]
    assert loop.discrepancy("one-hot", discounts) == pytest.approx(np.mean(np.square(each)) ** 0.5)


@pytest.mark.slow
def test_a_continuing_process_can_be_far_from_markov_with_no_discrepancy():
    # Endless blocks of four signs. The last is x₁x₂ if x₂ ≠ x₃, and a coin otherwise.
    prefixes = [signs for length in (1, 2, 3, 4) for signs in product((1, -1), repeat=length)]
    transitions = np.zeros((1, len(prefixes), len(prefixes)))
    for state, signs in enumerate(prefixes):
        forced = len(signs) == 3 and signs[1] != signs[2]
        options = [signs[0] * signs[1]] if forced else [1, -1]
        for sign in options:
            following = (sign,) if len(signs) == 4 else (*signs, sign)
            transitions[0, state, prefixes.index(following)] = 1 / len(options)
    emissions = np.array([[signs[-1] == 1, signs[-1] == -1] for signs in prefixes], dtype=float)
    start = [0.5 * (len(signs) == 1) for signs in prefixes]
    pomdp = POMDP(transitions, emissions, np.zeros((1, len(prefixes))), 0.9, start=start)

    loop = ClosedLoop(pomdp, np.ones((2, 1)))
    for discounts in np.random.default_rng(0).uniform(0, 0.99, (10, 2)):
        assert loop.discrepancy("one-hot", discounts) < ZERO
    # The effective MDP is a fair coin, yet the episode never opens with +, +, −, −.
    np.testing.assert_allclose(loop.effective_mdp().transitions.toarray(), 0.5)
    chance = pomdp.start
    for observation in (0, 0, 1, 1):
        chance = chance * emissions[:, observation] @ transitions[0]
    assert chance.sum() == 0


def test_one_bit_solves_the_t_maze_and_still_leaves_a_discrepancy():
    pomdp = TMaze().pomdp
    updates = Memory.blank(pomdp, 2).updates.copy()
    updates[:, 1] = [0, 1]
    loop = ClosedLoop(pomdp, [2, 2, 2, 2, 2, 2, 0, 1, -1, -1], Memory(updates))
    assert loop.start_value == pytest.approx(4 * 0.9**6)
    assert loop.discrepancy("one-hot") > 0.1
