"""Ambiguous logs and left-out columns. Each log has an answer that can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest

from vemodels import InputError, LowRankModel, MLELoss, NeuralModel
from vemodels.environments import read_log
from vemodels.planners import evaluate_on_log, improve

pytestmark = pytest.mark.filterwarnings("ignore::vemodels.errors.VemodelsWarning")


def subscriptions(length=4, cost=10):
    """An upgrade adds 1 to each later step's reward of 1. No column says why episodes end."""
    upgrades = np.random.default_rng(0).random((1200 // length, length)) < 0.2
    after = np.maximum.accumulate(upgrades, 1)
    before = np.pad(after[:, :-1], [(0, 0), (1, 0)])
    steps = {"state": before, "action": upgrades, "next_state": after}
    steps["reward"] = 1 + before - cost * upgrades
    frame = pd.DataFrame({name: 1 * each.ravel() for name, each in steps.items()})
    return frame.assign(episode=frame.index // length)


def shifts(late=()):
    """Work pays 1 when rested and −3 when tired, and makes one tired. Rest pays 0."""
    works = np.random.default_rng(0).integers(2, size=1000)
    frame = pd.DataFrame({"state": np.append(0, works[:-1]), "action": works})
    frame["reward"] = works * (1 - 4 * frame.state)
    return frame.assign(**{name: frame[name].shift(fill_value=0) for name in late})


def offers(gain=0.5):
    """Each row is a customer, and action 1 pays `gain` more."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(1000, 2)), columns=["state", "action"])
    return frame.assign(reward=gain * frame.action + rng.normal(size=1000))


def falls():
    """A run pays 2 and a walk 1, but half of the runs end the episode, which no column marks."""
    rng = np.random.default_rng(0)
    runs = rng.integers(2, size=1000)
    ends = runs * rng.integers(2, size=1000)
    return pd.DataFrame({"state": 0, "action": runs, "reward": 1 + runs, "next_state": 0}).assign(
        episode=np.cumsum(ends) - ends
    )


def wandering():
    """Each of 300 states leads to any of the 60 that follow it, whatever the action."""
    rng = np.random.default_rng(0)
    states = rng.integers(60, size=6000).cumsum() % 300
    return pd.DataFrame({"state": states, "action": rng.integers(2, size=6000), "reward": 1})


def with_done(frame):
    return frame.assign(done=frame.episode.diff(-1) != 0).drop(columns="episode")


AMBIGUOUS = {
    "--episode-length 4": (subscriptions(), {"episode_length": 4}, 1 + 0.99 + 0.99**2 + 0.99**3),
    "--ends time-limit": (with_done(subscriptions()), {"ends": "time-limit"}, -9 + 2 * 99),
    "--ends terminated": (falls(), {"ends": "terminated"}, 100),
    "--lagged reward": (shifts(["reward"]), {"lagged": "reward"}, 1 / (1 - 0.99**2)),
    "--lagged action reward": (shifts(["action", "reward"]), {"lagged": "action reward"}, 50),
    "--one-step": (offers(), {"one_step": True}, 0.5),
}


@pytest.mark.slow
@pytest.mark.parametrize("flag", AMBIGUOUS)
def test_an_ambiguous_log_names_both_flags_and_each_settles_it(flag):
    frame, option, value = AMBIGUOUS[flag]
    for work in (
        improve,
        lambda data: improve(data[:500]),
        lambda data: evaluate_on_log(data, lambda state: 1),
        lambda data: LowRankModel("full").fit(data, MLELoss()),
    ):
        with pytest.raises(InputError, match=f"give {flag}[.,].*--as-written"):
            work(read_log(frame))
    found = improve(read_log(frame, **option), min_visits=5)
    assert found.chosen.held_out_value == pytest.approx(value, rel=0.1)
    improve(read_log(frame, as_written=True), min_visits=5)


@pytest.mark.parametrize(
    ("frame", "flag"),
    [
        (subscriptions().drop(columns="episode"), "--episode-length 4"),
        (offers().sort_values("state"), "--one-step"),
    ],
)
def test_the_signs_survive_a_missing_column_or_sorting(frame, flag):
    with pytest.raises(InputError, match=flag):
        improve(read_log(frame))


@pytest.mark.slow
def test_a_lag_is_seen_in_vectors():
    frame = shifts(["reward"])
    frame["state"] += np.random.default_rng(0).normal(0, 0.1, len(frame))
    with pytest.raises(InputError, match="--lagged reward"):
        NeuralModel(1).fit(read_log(frame), MLELoss())


@pytest.mark.parametrize(
    ("frame", "discount", "changes"),
    [(offers(gain=0), 0.99, False), (subscriptions(length=6, cost=3), 0.5, True)],
    ids=["no gain in either", "the end hardly counts"],
)
def test_readings_that_agree_stop_nothing(frame, discount, changes):
    data = read_log(frame, discount=discount)
    assert data._doubts.rivals
    assert improve(data).supports_change == changes


@pytest.mark.parametrize(
    "frame",
    [
        shifts(),
        wandering(),
        shifts().assign(weekend=np.arange(1000) % 7 > 4, worked=lambda frame: frame.action),
        shifts().assign(episode=np.random.default_rng(1).binomial(1, 0.05, 1000).cumsum()),
        subscriptions().assign(truncated=lambda frame: frame.index % 4 == 3),
    ],
    ids=[
        "a stream",
        "many states",
        "other flags",
        "observers who stop at random",
        "a truncated column",
    ],
)
def test_a_clear_log_is_never_asked(frame):
    assert not any(read_log(frame)._doubts)


def patients(vectors, harm=2.0, noise=1.0):
    """The drug adds 0.5, but goes mostly to the sicker patients."""
    rng = np.random.default_rng(0)
    age, sickness = rng.normal(size=(2, 800))
    drug = 1 * (sickness + rng.normal(size=800) > 0)
    reward = age.round() + drug / 2 - harm * np.sign(sickness) + noise * rng.normal(size=800)
    state = {"obs_0": age} if vectors else {"state": 1 * (age > 0)}
    frame = pd.DataFrame(state | {"action": drug, "reward": reward, "terminated": True})
    return frame, sickness


@pytest.mark.parametrize(
    ("vectors", "harm", "shown"),
    [(False, 2, np.negative), (False, 20, np.sign), (True, 2, np.negative)],
    ids=["a measurement", "a grade that the reward reveals", "vectors"],
)
def test_a_left_out_cause_of_action_and_reward_stops_any_claim(vectors, harm, shown):
    frame, sickness = patients(vectors, harm)
    assert improve(read_log(frame), min_visits=5).supports_change
    data = read_log(frame.assign(sickness=shown(sickness)))
    found = improve(data, min_visits=5)
    assert not found.supports_change
    assert list(found.failed_checks) == ["the column sickness may have driven the actions"]
    assert evaluate_on_log(data, lambda state: 0).gain_low is None


@pytest.mark.parametrize("vectors", [False, True])
def test_columns_that_restate_or_drive_only_one_thing_raise_no_alarm(vectors):
    frame, whim = patients(vectors, harm=0)
    frame = frame.assign(
        whim=whim,
        name=np.take(["none", "drug"], frame.action),
        cents=(100 * frame.reward).round(),
        cured=frame.reward > 0.5,
        is_old=frame.iloc[:, 0] > 0,
        patient=[f"P{number}" for number in frame.index],
    )
    assert not read_log(frame)._doubts.confounders


def test_hidden_state_stops_a_claim_but_a_fixed_horizon_does_not():
    frame = shifts().assign(state=0, terminated=np.arange(1000) % 5 == 4)
    hidden = improve(read_log(frame))
    assert (list(hidden.failed_checks), hidden.supports_change) == (
        ["the state is not Markov"],
        False,
    )
    assert improve(read_log(frame.assign(reward=frame.action))).supports_change
