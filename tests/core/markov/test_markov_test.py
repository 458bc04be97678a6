"""The test on samples, against loops, closed forms and processes whose answer is known."""

import gymnasium
import numpy as np
import pytest

from vemodels import MDP, InputError, Transitions
from vemodels._support.arrays import distinct
from vemodels.environments import CartPole, ParityCheck, TMaze, collect
from vemodels.markov import markov_test, traces
from vemodels.memories import Frames, LastAction


def chain(states, rewards=None, size=2):
    """One endless episode with one action."""
    rewards = np.zeros(len(states) - 1) if rewards is None else rewards
    steps = states[:-1], np.zeros(len(rewards), int), rewards, states[1:]
    return Transitions(*steps, num_states=size, num_actions=1, discount=0.9)


def echo(lag, steps=6000, kept=0.9):
    """A coin that repeats the one `lag` + 1 steps before it with probability `kept`."""
    flips = np.random.default_rng(lag).random((steps // (lag + 1), lag + 1)) > kept
    return chain(flips.cumsum(0).ravel() % 2)


def p_value(data, seed, change=lambda trace: trace):
    rng = np.random.default_rng(seed)
    each = map(change, traces.label_traces(data, rng))
    return traces.p_value(data, distinct(data.states, data.actions), each, rng)


@pytest.mark.parametrize("depth", [1, 4, 1024])
def test_a_trace_is_its_recurrence(depth):
    rng = np.random.default_rng(depth)
    cumulants, discounts = rng.normal(size=200), rng.uniform(-1, 1, 200)
    follows = np.append(False, rng.random(199) > 0.05)
    expected = np.zeros(200)
    for now in range(200):
        weight, then = 1.0, now
        while follows[then] and now - then < depth:
            then -= 1
            expected[now] += weight * cumulants[then]
            weight *= discounts[then]
    assert traces.Trace(cumulants, discounts).run(follows, depth) == pytest.approx(
        expected, abs=1e-3
    )


def test_a_delay_stays_within_the_episode():
    follows = np.array([0, 1, 1, 1, 0, 1, 1], bool)
    delayed = traces.Trace(np.arange(1, 8), 0.0, delay=1)
    assert delayed.run(follows).tolist() == [0, 0, 1, 2, 0, 0, 5]
    assert not delayed.run(follows, depth=1).any()


@pytest.mark.slow
def test_sparse_mdps_pass_at_about_the_level():
    def log(seed):
        rng = np.random.default_rng(seed)
        mdp = MDP(rng.dirichlet(np.full(40, 0.05), (2, 40)), rng.normal(size=(2, 40)), 0.9)
        return collect(mdp, 400, seed=seed, starts="task")

    chances = np.array([p_value(log(seed), seed) for seed in range(60)])
    assert (chances <= 0.05).sum() <= 6
    assert (chances <= 0.5).sum() >= 15


@pytest.mark.slow
def test_only_discounts_that_depend_on_the_observation_see_a_parity():
    logs = [collect(ParityCheck(), 600, seed=seed) for seed in range(8)]
    assert max(p_value(data, seed) for seed, data in enumerate(logs)) < 0.05
    constant = [p_value(d, s, lambda t: t._replace(discounts=0.9)) for s, d in enumerate(logs)]
    assert np.median(constant) > 0.1


def test_the_gain_is_the_share_of_variance_in_closed_form():
    test = markov_test(echo(1))
    # The coin's variance is 1/4, of which 0.9 × 0.1 is left to one who knows the past.
    assert test.history_gain.low < 1 - 0.09 / 0.25 < test.history_gain.high
    assert test.history_gain.high - test.history_gain.low < 0.1
    assert (test.verdict, test.reach, test.episodes) == ("history matters", 1, 1)
    assert sum(shares[0] for shares in test.places.values()) == pytest.approx(
        test.history_gain.share
    )


@pytest.mark.slow
def test_it_says_how_far_back_and_which_memory_is_enough():
    data = echo(3)
    test = markov_test(data)
    assert test.by_depth[2] < 0.3
    assert test.reach == 4
    assert test.history_gain.high > 1 - 0.09 / 0.25
    assert markov_test(data, Frames(3), by_depth=False).verdict == "history matters"
    assert markov_test(data, Frames(4)).verdict == "nothing found"


@pytest.mark.slow
def test_a_cue_shows_in_the_reward_at_the_junction():
    test = markov_test(collect(TMaze(2), 10_000), by_depth=False)
    assert test.reward_gain.low > 0.3
    assert max(test.places, key=lambda place: test.places[place][1]) == "3"


def test_a_sample_of_the_cells_stands_for_them_all(monkeypatch):
    monkeypatch.setattr("vemodels.markov.test._MOST_CELLS", 20)
    coins = np.random.default_rng(0).integers(80, size=4001)
    assert markov_test(chain(coins, size=80), by_depth=False).history_gain.high < 0.05
    # The reward is the action before, so history explains it all.
    actions = np.random.default_rng(1).integers(2, size=4000)
    steps = coins[:-1] % 30, actions, np.roll(actions, 1), coins[1:] % 30
    data = Transitions(*steps, num_states=30, num_actions=2, discount=0.9)
    assert markov_test(data, by_depth=False).reward_gain.share > 0.6


def test_rounding_in_rewards_is_not_history():
    coins = np.random.default_rng(0).integers(2, size=2001)
    rewards = np.where(np.roll(coins, 1)[:-1], 0.1 + 0.2, 0.3)
    assert markov_test(chain(coins, rewards)).verdict == "nothing found"


def test_a_memory_too_large_for_the_log_does_not_pass():
    assert markov_test(echo(15, 320, kept=0.5), Frames(14)).verdict == "too little data"


@pytest.mark.slow
def test_vectors_get_a_gain_for_each_coordinate():
    whole = collect(gymnasium.make("CartPole-v1"), 4000)
    hidden = whole.with_states(whole.states[:, ::2], whole.next_states[:, ::2])
    assert markov_test(whole).verdict == markov_test(hidden, Frames()).verdict == "little is left"
    test = markov_test(hidden)
    assert (test.p_value, test.verdict, test.reach) == (None, "history matters", 1)
    assert min(test.places.values()) > (0.3,)
    assert markov_test(hidden, LastAction(), by_depth=False).verdict == "history matters"


def test_one_hot_vectors_are_tested_as_labels():
    data = collect(ParityCheck(), 900)
    vectors = data.with_states(np.eye(7)[data.states], np.eye(7)[data.next_states])
    test = markov_test(vectors, by_depth=False)
    assert (test.p_value, *test.places) == (0.001, "[0 0 0 0 1 0 0]")
    assert markov_test(vectors, Frames(3)).verdict == "nothing found"


@pytest.mark.slow
def test_noise_a_constant_and_a_clock_are_not_history():
    noise = np.random.default_rng(0).normal(size=3001)
    states = np.column_stack([noise, np.full(3001, 3.3), 0.1 * np.arange(3001)])
    steps = states[:-1], np.zeros(3000, int), noise[1:] > 3, states[1:]
    test = markov_test(Transitions(*steps, num_actions=1, discount=0.9))
    assert abs(test.history_gain.share) < 0.02
    assert test.places["coordinate 1"] == test.places["coordinate 2"] == (0,)


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (lambda states: np.random.default_rng(0).permutation(len(states)), "shuffled"),
        (lambda states: np.arange(len(states)).reshape(2, -1).T.ravel(), "interleaved"),
        (lambda states: np.arange(len(states))[::-1], "reversed"),
        (lambda states: np.argsort(states, kind="stable"), "sorted by state"),
    ],
)
def test_rows_out_of_order_are_refused(rows, reason):
    walk = np.random.default_rng(0).choice([-1, 0, 1], 1001, p=[0.1, 0.8, 0.1]).cumsum() % 5
    order = rows(walk[:-1])
    steps = walk[:-1][order], np.zeros(1000, int), np.zeros(1000), walk[1:][order]
    with pytest.raises(InputError, match=f"not in order.*{reason}"):
        markov_test(Transitions(*steps, num_states=5, num_actions=1, discount=0.9))


def test_episodes_of_one_step_are_refused():
    data = Transitions(
        [0, 1], [0, 0], [0, 1], [1, 0], [1, 1], num_states=2, num_actions=1, discount=0
    )
    with pytest.raises(InputError, match="one step long"):
        markov_test(data)


@pytest.mark.parametrize("steps", [2, 3, 7, 30])
@pytest.mark.parametrize("env", [TMaze(), CartPole()], ids=["labels", "vectors"])
def test_a_tiny_log_is_too_little(env, steps):
    assert markov_test(collect(env, steps, seed=1, starts="task")).verdict == "too little data"


def test_rare_steps_whose_reward_is_settled_leave_no_room_for_history():
    """A machine wears at its own rate, and is seldom replaced. Only the wear depends on history."""
    rng, steps = np.random.default_rng(0), []
    for _ in range(100):
        wear, rate = 0, rng.uniform(0.55, 0.75)
        for time in range(80):
            replaces = rng.random() < 0.0005 * wear
            after = 0 if replaces else wear + (rng.random() < rate)
            reward = -10 if replaces else -0.002 * wear
            steps.append((wear, int(replaces), reward, after, False, time == 79))
            wear = after
    data = Transitions(*zip(*steps, strict=True), num_states=81, num_actions=2, discount=0.9)
    assert markov_test(data, by_depth=False).reward_gain.high < 0.01
