"""`improve` on tables, against brute force and tasks whose values are known."""

from itertools import product

import numpy as np
import pytest

from vemodels import MDP, InputError, Transitions, VemodelsWarning
from vemodels.environments import TabularEnv, collect
from vemodels.planners import improve
from vemodels.planners.improvement.estimator import Reweighting, Scorer, margins
from vemodels.planners.improvement.tables import TabularMethod, spibb


def bandits(rng, episodes, means, states=1, noise=1.0, chances=None):
    """Episodes of one step. The reward of each action has the same mean in every state."""
    where, actions = (
        rng.integers(states, size=episodes),
        rng.choice(len(means), episodes, p=chances),
    )
    rewards = np.take(means, actions) + noise * rng.normal(size=episodes)
    sizes = {"num_states": states, "num_actions": len(means), "discount": 0.9}
    return Transitions(where, actions, rewards, where, np.ones(episodes), **sizes)


def task(seed):
    rng = np.random.default_rng(seed)
    moves, rewards = rng.dirichlet(np.full(6, 0.3), (3, 6)), rng.normal(size=(3, 6))
    return MDP(moves, rewards, 0.9, continuation=np.full((3, 6), 0.85))


@pytest.mark.parametrize("seed", range(4))
def test_the_plan_is_the_best_that_keeps_the_share_of_every_rare_pair(random_mdp, seed):
    mdp = random_mdp(seed, states=4, ends=seed % 2)
    visits = np.random.default_rng(seed).integers(1, 20, (3, 4))
    logged, rare = visits / visits.sum(0), visits < 8
    best = np.full(4, -np.inf)
    for choice in product(*(np.flatnonzero(~r) if not r.all() else [0] for r in rare.T)):
        policy = logged * rare
        policy[choice, range(4)] += (logged * ~rare).sum(0)
        best = np.maximum(best, mdp.evaluate(policy.T))
    found = spibb(mdp, visits, 8).policy(visits)
    assert mdp.evaluate(found.T) == pytest.approx(best)
    assert found[rare] == pytest.approx(logged[rare])


def test_a_rare_action_keeps_its_share_however_good_it_looks():
    data = bandits(np.random.default_rng(0), 1000, [0, 1, 5], noise=0, chances=[0.6, 0.39, 0.01])
    found, rare = improve(data, min_visits=50), (data.actions == 2).mean()
    assert found.logged_value == pytest.approx(data.rewards.mean())
    assert found.agent.probabilities[0] == pytest.approx([0, 1 - rare, rare])
    assert found.chosen.held_out_value == pytest.approx(1 + 4 * rare)
    ((state, steps, usual, action, _, share),) = found.chosen.changes
    assert (state, steps, usual, action, share) == ("0", 1000, "0", "1", pytest.approx(1 - rare))


@pytest.mark.slow
def test_noise_fools_the_plan_but_not_the_held_out_episodes():
    logs = (bandits(np.random.default_rng(seed), 2000, [0] * 4, states=40) for seed in range(12))
    found = [improve(log, min_visits=5) for log in logs]
    assert np.mean([each.candidates[0].in_sample_value for each in found]) > 0.25
    assert abs(np.mean([each.candidates[0].held_out_value for each in found])) < 0.04
    unchanged = [each for each in found if not each.supports_change]
    assert len(unchanged) >= 11
    assert unchanged[0].chosen.held_out_value == unchanged[0].logged_value
    assert unchanged[0].agent.probabilities.max() < 0.6


@pytest.mark.slow
def test_the_interval_holds_the_truth_and_the_choice_gains():
    held = []
    for seed in range(20):
        mdp = task(seed)
        found = improve(collect(TabularEnv(mdp), 2000, seed=seed, starts="task"), min_visits=[10])
        chosen, uniform = found.chosen, mdp.start @ mdp.evaluate(np.full((6, 3), 1 / 3))
        truth = chosen.agent.exact_value(mdp)
        held.append(chosen.low <= truth <= chosen.high)
        assert chosen.high - chosen.low < truth - uniform
    assert sum(held) >= 17


def test_a_score_is_the_policys_value_in_the_empirical_model_and_an_episode_moves_it_as_said():
    data = collect(TabularEnv(task(0)), 4000, starts="task")
    policy = np.array([0, 2, 1, 1, 0, 2])

    def score(data):
        scorer = Scorer(TabularMethod(data), 0)
        logged = scorer.method.logged[data.states, data.actions]
        ratios = (policy[data.states] == data.actions) / logged
        return scorer.score(Reweighting(ratios, 0 * ratios))

    whole, starts = score(data), data.states[~data.follows]
    assert whole.value == pytest.approx(data.empirical.evaluate(policy)[starts].mean())
    for episode in range(5):
        change = whole.value - score(data[data.episodes != episode]).value
        assert whole.influence[episode] == pytest.approx(change, rel=0.1, abs=3e-4)


def test_one_margin_is_students_and_several_are_wider_only_if_they_differ():
    rng = np.random.default_rng(0)
    first, second = rng.choice([-1.0, 1.0], (2, 400))
    (alone,) = margins(first[None] / 400, rng)
    assert alone == pytest.approx(1.966 / 20, rel=0.04)
    assert margins(np.stack([first, first]) / 400, rng) == pytest.approx(alone, rel=0.05)
    assert margins(np.stack([first, second]) / 400, rng) == pytest.approx(2.24 / 20, rel=0.04)


def test_a_state_in_which_no_step_took_the_policys_action_falls_back():
    data = bandits(np.random.default_rng(0), 100, [0, 1], states=2, noise=0)
    ratios = 2.0 * (data.actions == 1) * (data.states == 0)
    score, elsewhere = (
        Scorer(TabularMethod(data), 0).score(Reweighting(ratios, 0 * ratios)),
        data.states == 1,
    )
    assert score.value == pytest.approx(np.where(elsewhere, data.rewards, 1).mean())
    assert score.unsupported == pytest.approx(elsewhere.mean())


@pytest.mark.slow
def test_luck_that_steers_the_other_folds_is_no_sure_gain():
    """Where actions do nothing, cross-fitted gains vary more than independent folds' would."""
    logs = (
        bandits(np.random.default_rng(seed), 400, [0] * 4, states=5) for seed in range(100, 180)
    )
    assert sum(improve(log, min_visits=5).supports_change for log in logs) <= 4


def test_logged_propensities_reveal_a_hidden_cause():
    """The log came to prefer action 1 just as every reward rose. Action 0 is always better."""
    rng, is_late = np.random.default_rng(0), np.arange(4000) >= 2000
    chance = np.where(is_late, 0.9, 0.1)
    took, zeros = rng.random(4000) < chance, np.zeros(4000, int)
    steps = zeros, 1 * took, 0.2 + 0.4 * is_late - 0.1 * took, zeros, zeros + 1
    sizes = {"num_states": 1, "num_actions": 2, "discount": 0.9}
    assert improve(Transitions(*steps, **sizes)).agent.probabilities.tolist() == [[0, 1]]
    with pytest.warns(VemodelsWarning, match="estimates disagree"):
        found = improve(
            Transitions(*steps, propensities=np.where(took, chance, 1 - chance), **sizes)
        )
    tried = found.candidates[0]
    assert tried.agent.probabilities.tolist() == [[1, 0]]
    assert tried.weighted_value == pytest.approx(0.4, abs=0.02)
    assert tried.low < 0.4 < tried.high
    assert not found.supports_change


def test_at_discount_0_every_row_of_one_long_episode_counts():
    data = bandits(np.random.default_rng(0), 500, [0, 1], states=2, noise=0)
    paid = data.rewards * (data.states != data.states[0])
    steps = data.states[:-1], data.actions[:-1], paid[:-1], data.states[1:]
    found = improve(Transitions(*steps, num_states=2, num_actions=2, discount=0))
    assert found.chosen.held_out_value == pytest.approx((steps[0] != steps[0][0]).mean())


def test_no_model_sees_the_episodes_that_score_it():
    data, sizes = bandits(np.random.default_rng(0), 500, [0, 1]), []

    def misleading(steps):
        sizes.append(len(steps))
        return steps.empirical.with_rewards(-steps.empirical.rewards)

    found = improve(data, min_visits=5, models={"wrong": misleading, "right": None})
    assert sizes == [500] + [400] * 5
    assert found.chosen.model == "right"
    assert found.candidates[0].high < found.logged_value


def test_one_long_episode_is_scored_from_its_start():
    mdp = MDP(task(0).transitions, task(0).rewards, 0.9, start=np.eye(6)[2])
    chosen = improve(collect(TabularEnv(mdp), 5000, starts="task")).chosen
    assert chosen.changes
    assert chosen.low <= chosen.agent.exact_value(mdp) <= chosen.high


def test_a_few_rows_give_a_value_and_no_interval():
    found = improve(bandits(np.random.default_rng(0), 3, [2, 2], noise=0), min_visits=1)
    assert (found.logged_value, found.chosen.low, found.supports_change) == (2, None, False)


def test_shuffled_rows_support_no_change():
    data = collect(TabularEnv(task(0)), 500, starts="task")
    rows = np.random.default_rng(0).permutation(500)
    steps = data.states, data.actions, data.rewards, data.next_states
    columns = (each[rows] for each in (*steps, data.terminated, data.truncated))
    with pytest.warns(VemodelsWarning, match="not in order"):
        found = improve(Transitions(*columns, **data._description))
    assert found.candidates[0].changes
    assert found.candidates[0].gain_low == 0
    assert not found.supports_change


@pytest.mark.parametrize(
    "options",
    [
        {"min_visits": 0},
        {"min_visits": []},
        {"models": {"a": 3}},
        {"models": {"a": lambda _: None}},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        improve(bandits(np.random.default_rng(0), 30, [0, 1]), **options)


def test_a_loop_that_only_the_weighted_steps_show_does_not_pay_for_ever():
    ends, zeros = np.arange(40) % 2, np.zeros(40, int)
    data = Transitions(
        zeros, zeros, np.ones(40), zeros, ends, num_states=1, num_actions=1, discount=0.9999
    )
    ratios = 2.0 * (ends == 0)
    assert Scorer(TabularMethod(data), 0).score(Reweighting(ratios, 0 * ratios)).value < 100
