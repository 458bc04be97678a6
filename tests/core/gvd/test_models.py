"""The model discrepancy, and the data on which `compare` fits its models."""

import numpy as np
import pytest

from vemodels import MDP, POMDP, InputError, LowRankModel, Memory, MLELoss
from vemodels.environments import FourRooms, TMaze, collect
from vemodels.gvd import ClosedLoop, model_discrepancy


def random_agent(seed):
    """A POMDP whose terminal state can look like a live one, with a memory and a policy."""
    rng = np.random.default_rng(seed)
    pomdp = POMDP(
        rng.dirichlet(np.full(5, 0.4), (2, 5)),
        rng.dirichlet(np.full(3, 0.7), 5),
        rng.normal(size=(2, 5, 5)),
        0.8,
        start=rng.dirichlet(np.ones(5)),
        terminal=[0, 0, 0, 0, seed % 2],
    )
    memory = Memory(rng.dirichlet(np.ones(2), (2, 3, 2)))
    return pomdp, memory, rng.dirichlet(np.ones(2), 6), rng


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("cumulants", ["one-hot", "reward", np.arange(12.0).reshape(6, 2)])
def test_that_of_the_effective_mdp_is_the_gvd(seed, cumulants):
    pomdp, memory, policy, rng = random_agent(seed)
    loop, discounts = ClosedLoop(pomdp, policy, memory), rng.uniform(0.5, 0.99, (2, 3))
    found = model_discrepancy(
        pomdp,
        loop.effective_mdp(),
        memory=memory,
        policy=policy,
        cumulants=cumulants,
        discounts=discounts,
    )
    assert found.total > 1e-3
    assert found.total == pytest.approx(loop.discrepancy(cumulants, discounts), rel=1e-9)
    assert found.model_part < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("which", [0, 1, "t-maze"])
def test_the_full_rank_model_tends_to_the_effective_mdp(which):
    pomdp = TMaze().pomdp if which == "t-maze" else random_agent(which)[0]
    shape = pomdp.num_actions, pomdp.num_observations, 2
    memory = Memory(np.random.default_rng(0).dirichlet(np.ones(2), shape))
    for cumulants in "one-hot", "reward":
        scarce, plenty = (
            model_discrepancy(
                pomdp,
                collect(pomdp, steps, memory=memory).empirical,
                memory=memory,
                cumulants=cumulants,
            ).model_part
            for steps in (300, 1_000_000)
        )
        assert plenty < min(scarce / 8, 0.015)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_the_total_never_exceeds_the_sum_of_the_parts(seed):
    pomdp, memory, policy, _ = random_agent(seed)
    model = LowRankModel(1).fit(collect(pomdp, 20 + 100 * seed, memory=memory), MLELoss())
    total, memory_part, model_part = model_discrepancy(pomdp, model, memory=memory, policy=policy)
    assert abs(memory_part - model_part) - 1e-12 <= total <= memory_part + model_part + 1e-12
    assert min(memory_part, model_part) > 0


def test_the_true_model_of_an_mdp_has_none():
    mdp = FourRooms().mdp
    assert model_discrepancy(mdp, mdp) == (0, 0, 0)
    assert max(model_discrepancy(POMDP.from_mdp(mdp), mdp)) < 1e-9


def test_a_case_worked_by_hand():
    # The truth swaps two states and the model stays put; the first pays 1, and γ is a half.
    truth = MDP([[[0, 1], [1, 0]]], [[1, 0]], 0.5, start=[1, 0])
    model = MDP([np.eye(2)], [[1, 0]], 0.5)
    gaps, weights = np.array([4 / 3 - 2, 2 / 3 - 0]), np.array([2 / 3, 1 / 3])
    for task in truth, POMDP.from_mdp(truth):
        found = model_discrepancy(task, model, cumulants="reward")
        assert found.total == pytest.approx(np.sqrt(weights @ gaps**2))


def test_a_model_and_a_memory_that_do_not_fit_are_both_named():
    pomdp, memory, *_ = random_agent(0)
    with pytest.raises(InputError, match=r"model has 3 states.* memory of 2 states need 6"):
        model_discrepancy(pomdp, collect(pomdp, 100).empirical, memory=memory)
