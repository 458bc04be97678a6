"""Stored values, which were computed by other code and checked against simulation."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from vemodels.gvd import ClosedLoop, Norm
from vemodels.tabular.pomdp import POMDP, Memory

pytestmark = pytest.mark.slow

WEIGHTINGS = ("occupancy", "uniform", "sum")
S, A, O, M = 15, 4, 7, 10  # noqa: E741


def padded(array, shape, fill=0.0):
    widths = [(0, size - has) for size, has in zip(shape, np.shape(array), strict=True)]
    return np.pad(np.asarray(array, float), widths, constant_values=fill)


def padded_rows(array, shape):
    """Distributions along the last axis, where each new one picks its first entry."""
    rows = padded(array, shape)
    rows[..., 0] += rows.sum(-1) == 0
    return rows


def test_reference_case(case, models):
    # Compiling takes seconds for each shape, so every case gets the same one, by adding states,
    # actions and observations that never occur.
    small = models[case["model"]]
    updates = np.array(case["memory"] or Memory.blank(small).updates)
    actions, observations, slots, _ = updates.shape
    policy = np.reshape(case["policy"], (observations, -1, actions)) * np.ones((slots, 1))
    pomdp = POMDP(
        padded_rows(small.transitions, (A, S, S)),
        padded_rows(small.emissions, (S, O)),
        padded(small.rewards, (A, S, S)),
        small.discount,
        start=padded(small.start, (S,)),
        terminal=padded(small.terminal, (S,), 1),
    )
    loop = ClosedLoop(
        pomdp,
        padded_rows(policy, (O, M, A)).reshape(-1, A),
        Memory(padded_rows(updates, (A, O, M, M))),
        occupancy_discount=None if case["beta"] == pomdp.discount else case["beta"],
    )
    gammas = padded(case["gammas"], (2, O))
    z = np.arange(O * M).reshape(O, M)[:observations, :slots].ravel()

    def squares(cumulants, discounts=None, **options):
        # The weights are a factor of each term, so one solve serves all three weightings.
        terms = loop.contributions(cumulants, discounts, norm=Norm(weighting="sum", **options))
        return [terms @ loop.weights(weighting) for weighting in WEIGHTINGS]

    def summed(cumulants, **options):
        return np.sum([squares(cumulants, row, **options) for row in gammas], axis=0)

    measures = {
        "start_value": lambda: loop.start_value,
        "occupancy": lambda: loop.occupancy[z],
        "ld_v": lambda: squares("reward"),
        "ld_q": lambda: squares("reward", action_values=True),
        "ld_q_02_08": lambda: squares("reward", action_values=True, lambdas=(0.2, 0.8)),
        "sr_v": lambda: squares("one-hot"),
        "sr_q": lambda: squares("one-hot", action_values=True),
        "gvd_v": lambda: summed("one-hot"),
        "gvd_q": lambda: summed("one-hot", action_values=True),
        "gvd_reward_v": lambda: summed("reward"),
    }
    for name, λ in {"td": 0, "lam05": 0.5, "mc": 1}.items():
        measures |= {
            f"V_{name}": lambda λ=λ: loop.values(lambda_=λ)[z, 0],
            f"Q_{name}": lambda λ=λ: loop.values(lambda_=λ, action_values=True)[:actions, z, 0].T,
            f"SR_{name}": lambda λ=λ: loop.values("one-hot", lambda_=λ)[z][:, z],
            f"GSR_{name}": lambda λ=λ: loop.values("one-hot", gammas[0], lambda_=λ)[z][:, z],
        }
    for name, expected in case["expected"].items():
        assert_allclose(measures[name](), expected, rtol=1e-9, atol=1e-12, err_msg=name)
    assert not jax.config.jax_enable_x64
