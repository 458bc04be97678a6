from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vemodels import (
    MDP,
    InputError,
    LowRankModel,
    MLELoss,
    Prediction,
    Transitions,
    VemodelsWarning,
    World,
    assess,
    select_model,
)
from vemodels.assessment.errors import as_vectors, learn_values
from vemodels.data.spaces import Labels, Spaces
from vemodels.environments import collect
from vemodels.interfaces import static
from vemodels.markov import markov_test

STATES, ACTIONS, LIMIT = 4, 2, 4


@cache
def table(seed):
    rng = np.random.default_rng(seed)
    return MDP(
        rng.dirichlet(np.full(STATES, 0.5), (ACTIONS, STATES)),
        rng.normal(size=(ACTIONS, STATES)),
        0.9,
        continuation=rng.choice([0.6, 1], (ACTIONS, STATES)),
    )


@cache
def walk(mdp, steps, seed):
    """Random episodes from uniform starts, with a time limit."""
    rng, rows, taken = np.random.default_rng(seed), [], 0
    ends = mdp.transitions.toarray().reshape(ACTIONS, STATES, STATES).cumsum(-1)
    for start, action, (move, end) in zip(
        rng.integers(STATES, size=steps),
        rng.integers(ACTIONS, size=steps),
        rng.random((steps, 2)),
        strict=True,
    ):
        state = rows[-1][3] if taken else start
        ended, after = end > mdp.continuation[action, state], np.argmax(move < ends[action, state])
        rows.append((state, action, mdp.rewards[action, state], after, ended, taken + 1 == LIMIT))
        taken = 0 if ended else (taken + 1) % LIMIT
    columns = map(np.array, zip(*rows, strict=True))
    return Transitions(*columns, num_states=STATES, num_actions=ACTIONS, discount=mdp.discount)


@cache
def dense(mdp):
    return mdp.transitions.toarray()


def paths(mdp, state, actions):
    """Every way in which these actions can go: its chance, its rewards and its last state."""
    if not actions:
        yield 1.0, [], state
        return
    first, rest = actions[0], actions[1:]
    reward, lasts = mdp.rewards[first, state], mdp.continuation[first, state]
    yield 1 - lasts, [reward] + [0] * len(rest), None
    for after, chance in enumerate(dense(mdp)[first * STATES + state]):
        for onward, rewards, last in paths(mdp, after, rest):
            yield lasts * chance * onward, [reward, *rewards], last


def exact_errors(truth, model, values, horizon):
    """By brute force, over the starts, action sequences and outcomes of a window."""
    chain = truth.chain(np.full((STATES, ACTIONS), 1 / ACTIONS)).toarray()
    ages = [np.linalg.matrix_power(chain, age).sum(0) for age in range(LIMIT)]
    starts, seen = sum(ages[: LIMIT - horizon + 1]), sum(ages) / np.sum(ages)

    def outcomes(mdp, state, actions):
        for chance, rewards, last in paths(mdp, state, actions):
            tail = 0 if last is None else mdp.discount**horizon * values[last]
            total = mdp.discount ** np.arange(horizon) @ rewards + tail
            yield chance, total, rewards[-1], *(np.arange(STATES) == last)

    found = []
    for state, actions in product(range(STATES), product(range(ACTIONS), repeat=horizon)):
        real, believed = (np.array(list(outcomes(m, state, actions))) for m in (truth, model))
        mean = believed[:, 0] @ believed[:, 1:]
        mean[2:] /= mean[2:].sum()
        squares = np.square(real[:, 1:] - mean)
        alive = real[:, 3:].sum(1)
        columns = real[:, 1], squares[:, 0], squares[:, 1], alive * squares[:, 2:].sum(1), alive
        found.append(np.column_stack([starts[state] * real[:, 0], *columns]))
    weights, totals, *rest = np.vstack(found).T
    value, reward, state, alive = (np.average(each, weights=weights) for each in rest)
    variance = np.cov(totals, aweights=weights, ddof=0)
    return np.sqrt([value / variance, reward, state / alive / (1 - seen @ seen)])


@pytest.mark.slow
@pytest.mark.parametrize("is_true", [True, False], ids=["the true model", "a wrong model"])
def test_a_table_agrees_with_the_exact_expectation_within_its_interval(is_true):
    truth, values = table(0), np.array([3.0, -2, 0.5, 1])
    model = truth if is_true else table(1)
    exact = {horizon: exact_errors(truth, model, values, horizon) for horizon in (1, 2, 3)}
    estimates, covered = [], []
    for seed in range(20):
        found = assess(model, walk(truth, 3000, seed), values=values, horizons=[1, 2, 3], seed=seed)
        errors = [
            [each[k] for each in (found.value_error, found.reward_error, found.state_error)]
            for k in exact
        ]
        errors, wanted = np.array(errors), np.array(list(exact.values()))
        estimates.append(errors[..., 0])
        covered.append((errors[..., 1] - 1e-6 <= wanted) & (wanted <= errors[..., 2] + 1e-6))
    assert np.mean(estimates, 0) == pytest.approx(wanted, rel=0.015, abs=1e-6)
    assert 0.88 < np.mean(covered) < 0.995
    assert found.trusted == ([1, 2, 3] if is_true else [])


def slide(steps=3000, noise=0.0, seed=0, length=20):
    """A push moves the first coordinate, which is the reward. The second is a distractor."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(length, steps // length))
    states = [rng.standard_normal((steps // length, 2))]
    for action in actions:
        moved = 0.8 * states[-1] + np.column_stack(
            [action - 0.5, 0.5 * rng.standard_normal(len(action))]
        )
        states.append(moved + [noise, 0] * rng.standard_normal(moved.shape))
    before, after = (np.swapaxes(each, 0, 1).reshape(-1, 2) for each in (states[:-1], states[1:]))
    is_cut = np.arange(steps) % length == length - 1
    columns = before, actions.T.ravel(), before[:, 0], after, None, is_cut
    return Transitions(*columns, num_actions=2, discount=0.8)


def position(states):
    return states[:, 0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sliding(World):
    """It is right about the first coordinate, and forgets the second."""

    spaces: Spaces = static(default=Spaces(2, 2, vectors=True))
    noise: float = 0.0

    def step(self, key, states, actions):
        moved = (
            0.8 * states[:, 0] + actions - 0.5 + self.noise * jax.random.normal(key, actions.shape)
        )
        return jnp.column_stack([moved, 0 * moved]), states[:, 0], jnp.ones(len(states))


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoded(World):
    """Its state is `weights` · observation. A step adds `drift`, which it then allows for."""

    weights: np.ndarray
    drift: float = 0.0

    def encode(self, observations):
        return {"x": observations @ self.weights, "offset": jnp.zeros(len(observations))}

    def step(self, key, states, actions):
        x, offset = states["x"] - states["offset"], states["offset"] + self.drift
        after = {"x": 0.8 * x + actions - 0.5 + offset, "offset": offset}
        return Prediction(after, x, jnp.ones(len(x)))


def test_a_model_that_drops_a_distractor_has_a_state_error_and_no_value_error():
    data = slide()
    found = assess(Sliding(), data, values=position, horizons=[1, 5])
    assert max(found.value_error[5].high, found.reward_error[5].high) < 1e-5
    assert found.state_error[1].error == pytest.approx(0.5**0.5, rel=0.03)
    assert "can be trusted at least 5 steps ahead" in str(found)
    assert found.history_gain == markov_test(data, by_depth=False).history_gain
    distracted = assess(Sliding(), data, values=lambda states: 9 * states[:, 1], horizons=[1])
    assert "Do not trust" in str(distracted)


def test_a_random_model_is_judged_by_its_mean():
    data = slide(20_000, noise=0.3)
    found = assess(Sliding(noise=1), data, values=position, horizons=[1]).value_error[1]
    # Only the task's noise is left, and the trivial model also misses the push.
    assert found.error * found.unit == pytest.approx(0.8 * 0.3, rel=0.06)
    assert found.trivial * found.unit == pytest.approx(0.8 * np.hypot(0.3, 0.5), rel=0.05)


def test_an_encoder_that_outputs_a_constant_scores_badly():
    data = slide()
    good, constant, astray = (
        assess(Encoded(spaces=data.spaces, weights=np.float32(w)), data, values=position)
        for w in ([1, 0], [0, 0], [0, 1])
    )
    assert good.value_error[1].high < 0.05
    assert max(good.history_gain.high, good.reward_gain.high) < 0.05
    assert (good.trusted, good.state_error) == (list(range(1, 11)), {})
    for bad in constant, astray:
        assert bad.value_error[1].low > 0.9 > bad.value_error[1].trivial
        assert bad.reward_gain.low > 0.9
        assert "Do not trust" in str(bad)
        assert "has forgotten something" in str(bad)
    assert constant.history_gain.low > 0.5


def test_unrolled_states_need_not_resemble_encoded_ones():
    data = slide()
    model = Encoded(spaces=data.spaces, weights=np.float32([1, 0]), drift=7.0)
    assert assess(model, data, values=position, horizons=[3]).value_error[3].high < 0.05


@pytest.mark.slow
def test_the_logs_own_values_are_its_policys_in_real_units():
    mdp = table(0)
    found = learn_values(collect(mdp, 100_000))(np.arange(STATES))[:, 0]
    assert found == pytest.approx(mdp.evaluate(np.full((STATES, ACTIONS), 0.5)), abs=0.03)
    states = np.float32([[-1, 1], [0, -1], [1, 0]])
    found = learn_values(slide(6000))(states)[:, 0]
    assert found == pytest.approx(states[:, 0] / (1 - 0.8**2), abs=0.25)


@pytest.mark.slow
def test_random_values_see_what_the_reward_does_not():
    data = slide()
    own, random = (assess(Sliding(), data, values=v, horizons=[1]) for v in ("log", "random"))
    assert own.value_error[1].high < 0.1 < 0.2 < random.value_error[1].low
    assert assess(table(0), walk(table(0), 3000, 0), values="random").trusted


def test_another_log_may_order_its_labels_differently():
    data, names = walk(table(0), 2000, 0), Labels(tuple("abcd"), tuple("xy"))
    named = data.with_states(data.states, data.next_states, num_states=STATES, labels=names)
    model = LowRankModel(2, max_steps=25).fit(named, MLELoss())

    def reversed_log(states):
        steps = 3 - data.states, 1 - data.actions, data.rewards, 3 - data.next_states
        sizes = {"num_states": STATES, "num_actions": ACTIONS, "discount": 0.9}
        labels = Labels(tuple(states), tuple("yx"))
        return Transitions(*steps, data.terminated, data.truncated, labels=labels, **sizes)

    def by_name(labels):
        return [{"a": 3, "b": -2, "c": 0, "d": 1}[label] for label in labels]

    same = assess(model, named, values=[3, -2, 0, 1])
    assert assess(model, reversed_log("dcba"), values=by_name) == same
    with pytest.warns(VemodelsWarning, match="own log lacked"):
        assess(model, reversed_log("ecba"))


def test_shuffled_steps_get_one_horizon_and_no_gains():
    data = slide()
    found = assess(Sliding(), data[np.arange(len(data))[::-1]], values=position)
    assert (list(found.value_error), found.history_gain) == ([1], None)
    assert "no history" in str(found)


def test_large_images_are_averaged_over_squares():
    images = np.random.default_rng(0).integers(256, size=(3, 30, 40, 3), dtype=np.uint8)
    data = Transitions(images, [0] * 3, [0] * 3, images, num_actions=1, discount=0.9)
    means = images.reshape(3, 15, 2, 20, 2, 3).mean((2, 4)).reshape(3, -1)
    assert as_vectors(data.spaces, images) == pytest.approx(means)


@pytest.mark.parametrize(
    ("model", "given", "says"),
    [
        (Sliding(), {"values": lambda state: state[0]}, "Write it for a batch"),
        (Sliding(), {"values": lambda states: states[:, 0] * np.nan}, "finite"),
        (Sliding(), {"values": "logs"}, "Did you mean 'log'"),
        (Sliding(), {"horizons": [101]}, "past the limit"),
        (Sliding(noise=np.inf), {"values": position}, "NaN or infinity at step 1"),
        (table(0), {}, "The model is for 4 observations"),
    ],
)
def test_bad_input_is_named(model, given, says):
    with pytest.raises(InputError, match=says):
        assess(model, slide(), **given)


@pytest.mark.slow
def test_value_and_state_errors_select_different_models():
    class Distracted(Sliding):
        """It is right about the distractor, and underrates the push."""

        def step(self, key, states, actions):
            pushed = 0.8 * states + jnp.outer(actions - 0.5, jnp.array([0.5, 0]))
            return pushed, states[:, 0], jnp.ones(len(states))

    fitted_to = []
    candidates = [
        lambda log, kind=kind: fitted_to.append(log) or kind() for kind in (Distracted, Sliding)
    ]
    select = partial(select_model, candidates, slide(), horizon=3)
    by_value, by_state = select(), select(by="state")
    assert (by_value.best, by_state.best) == (1, 0)
    assert type(by_value.model) is Sliding
    assert (len(fitted_to[0]), len(by_value.held_out)) == (2700, 300)
    assert not np.isin(by_value.held_out.rewards, fitted_to[0].rewards).any()
