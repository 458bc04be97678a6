"""`evaluate_on_log`, against values that are known."""

from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest

from vemodels import InputError, Transitions
from vemodels.environments import TabularEnv, collect, read_log
from vemodels.memories import LastAction, remember
from vemodels.planners import evaluate_on_log, fitted_q, improve, value_iteration
from vemodels.policies import UniformPolicy


def wards(seed, explores=True, start=0.0):
    """One decision a row. Treating pays 1 in the north above `start`, and otherwise costs 1."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"temp": rng.normal(size=1500), "ward": rng.choice(["n", "s"], 1500)})
    helps = (frame.temp > 0) & (frame.ward == "n")
    treats = rng.random(1500) < 0.5 if explores else helps
    frame = frame.assign(temp=frame.temp + start, action=np.where(treats, "treat", "wait"))
    frame = frame.assign(reward=treats * (2 * helps - 1) + 0.2 * rng.normal(size=1500))
    names = ["temp", "ward"][:: -1 if seed else 1]
    return read_log(frame, columns={"state": names}, one_step=True)


@pytest.mark.slow
def test_a_table_and_its_function_get_an_interval_round_the_truth(random_mdp):
    mdp, held = random_mdp(0, ends=True), 0
    plan = value_iteration(mdp)
    for seed in range(10):
        data = collect(TabularEnv(mdp), 2000, seed=seed, starts="task")
        found = evaluate_on_log(data, plan.agent)
        assert found == evaluate_on_log(data, lambda state: plan.policy[state])
        assert found.gain_low > 0
        held += found.low < mdp.start @ plan.values < found.high
    assert held >= 9


def test_a_function_reads_a_row_by_name_or_by_position():
    by_name = evaluate_on_log(wards(0), lambda row: "treat" if row["temp"] > 0 else "wait")
    temp, is_north, _ = wards(0).states.T
    assert by_name.held_out_value == pytest.approx(
        np.mean((temp > 0) * (2 * is_north - 1)), abs=0.03
    )
    best = evaluate_on_log(
        wards(0), lambda row: "treat" if row[0] > 0 and row[1] == "n" else "wait"
    )
    assert best.logged_value < best.low < np.mean((temp > 0) * is_north) < best.high


def test_a_deterministic_log_scores_its_own_rule_and_no_other():
    data = wards(0, explores=False)
    own = evaluate_on_log(data, lambda row: "treat" if row[0] > 0 and row[1] == "n" else "wait")
    assert own.unsupported_share < 0.001
    assert own.held_out_value == pytest.approx(data.rewards.mean(), abs=0.005)
    other = evaluate_on_log(data, lambda row: "treat")
    assert (other.held_out_value, other.low, other.high) == (None, None, None)
    assert other.unsupported_share == pytest.approx((data.actions == 1).mean(), abs=0.02)


def test_a_policy_is_scored_on_another_log_with_its_own_encoding():
    """That log has its columns in another order, and so has another origin for them."""
    agent = improve(wards(0, start=1e9), min_visits=5).agent
    found = evaluate_on_log(wards(1, start=1e9), agent)
    assert found.held_out_value == pytest.approx(0.25, abs=0.04)


def test_the_policy_that_made_the_log_is_worth_the_logged_value():
    data = collect(gymnasium.make("CartPole-v1"), 2000)
    found = evaluate_on_log(data, UniformPolicy(spaces=data.spaces))
    assert found.low < found.logged_value < found.high < 1.5 * found.logged_value


@pytest.mark.slow
def test_a_q_network_is_scored_unless_it_holds_its_actions():
    data = wards(0)
    agent = fitted_q(data, updates=300)
    assert evaluate_on_log(data, agent).gain_low > 0.3
    with pytest.raises(InputError, match="keeps a state of its own"):
        evaluate_on_log(data, replace(agent, hold=2))


def test_a_policy_with_a_memory_is_scored_on_the_histories():
    """An action pays if it differs from the one before."""
    actions, zeros = np.random.default_rng(0).integers(2, size=1000), np.zeros(1000, int)
    is_first = np.arange(1000) % 20 == 0
    rewards = (actions != np.roll(actions, 1)) | is_first
    steps = zeros, actions, rewards, zeros, None, np.roll(is_first, -1)
    data = Transitions(*steps, num_states=1, num_actions=2, discount=0.5)
    histories, wrapper = remember(data, LastAction())
    found = evaluate_on_log(data, wrapper.attach(value_iteration(histories.empirical).agent))
    assert found.held_out_value == pytest.approx(2)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [(lambda row: "operate", "no action in common"), (3, "policy must be a Policy or a function")],
)
def test_a_slip_is_named(policy, cause):
    with pytest.raises(InputError, match=cause):
        evaluate_on_log(wards(0), policy)
