"""The low-rank tabular model."""

from __future__ import annotations

import time
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from vemodels._support import arrays, compiling, seeds
from vemodels._support.progress import Progress, silent
from vemodels.data.columns import from_label
from vemodels.data.spaces import Labels, Spaces
from vemodels.data.transitions import Transitions, check_log
from vemodels.errors import InputError, check_count
from vemodels.losses.params import LossParams, given
from vemodels.losses.protocols import TabularLoss, check_suits, traits_of
from vemodels.models.fitted import FitRecord, blank_record, fit_of, header_of, with_fit
from vemodels.models.given_reward import RewardFunction, rewards_of
from vemodels.models.low_rank.descent import (
    SMALLEST_PROBABILITY,
    Descent,
    MinibatchDescent,
    MirrorDescent,
    Schedule,
    descend,
    schedule_for,
)
from vemodels.models.low_rank.factors import FactoredMDP, Factors, Logits, check_rank
from vemodels.storage.archive import Contents, Format
from vemodels.tabular.mdp import MDP, EmpiricalMDP


class TabularFit(NamedTuple):
    mdp: FactoredMDP | MDP
    record: FitRecord
    labels: Labels | None
    spaces: Spaces | None
    visits: np.ndarray | None
    outcomes: sparse.csr_array | None
    """How often each pair led to each next state, even if the episode ended there, [A·S, S]."""
    loss_params: Any = None


@dataclass(frozen=True, eq=False)
class LowRankModel:
    """A tabular model of rank k: P̃_a = D_a K_a, with row-stochastic D_a [S, k] and K_a [k, S], as
    in [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506).

    Rewards and continuation probabilities are the data's means, outside the factors. A fitted model
    serves any planner as an MDP does, and never forms an S × S matrix.

    Attributes:
        rank: the rank k, or "full" for the plain empirical model.
        batch_size: None trains on all the counts at once by mirror descent, cuts the learning rate
            when the loss stalls, and stops at the fourth stall. A number gives the paper's plain
            Adam on minibatches, for all of `max_steps`.
        learning_rate: the initial learning rate: 0.1 by default, or 5e-5 with minibatches.
        max_steps: the most updates: 3,000 by default, or 1,000,000 with minibatches.
        tolerance: the loss stalls when it falls by less than this fraction between checks: 0.01 by
            default, or 0.001 with minibatches.
        check_every: the steps between checks: 25 by default, or 10,000 with minibatches.

    Examples:
        >>> from vemodels import LowRankModel, MLELoss
        >>> from vemodels.environments import Catch, collect
        >>> model = LowRankModel(rank=5).fit(collect(Catch(), 5000), MLELoss())
        >>> D, K = model.factors
        >>> D.shape, K.shape
        ((3, 250, 5), (3, 5, 250))
        >>> model.record.converged
        True
    """

    rank: int | Literal["full"]
    _: KW_ONLY
    batch_size: int | None = None
    learning_rate: float | None = None
    max_steps: int | None = None
    tolerance: float | None = None
    check_every: int | None = None
    _fit: TabularFit | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.rank != "full":
            check_count("rank", self.rank)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        self._schedule()  # This checks the training settings.

    def init(self, key: jax.Array | np.random.Generator, data: Transitions) -> Logits:
        """The parameters for a log's states and actions: two arrays of logits, uniform in [−1, 1].

        `key` is a JAX key or a NumPy generator. NumPy draws them, so call this outside `jax.jit`.
        """
        if not isinstance(key, np.random.Generator):
            key = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        shape = actions, rank, states = self._shape(data)
        check_rank(rank, actions * states)
        return Logits._make(2 * key.random(shape, np.float32) - 1 for _ in Logits._fields)

    def apply(self, params: Logits, data: Transitions) -> Factors:
        """The `Factors` that a loss sees, as a pure and differentiable function of `params`."""
        shape = self._shape(data)
        if [np.shape(each) for each in params] != [shape] * 2:
            raise InputError(f"params must be two arrays of shape {list(shape)}, as init gives.")
        return Logits(*params).softmax()

    def with_params(self, params: Logits, data: Transitions) -> LowRankModel:
        """The fitted model with these parameters. It knows no loss, so its `record` has NaN."""
        factors = self.apply(jax.device_get(params), data).in_float64()
        return self._fitted(data, _factored(*factors, data.empirical), blank_record(data))

    def fit(
        self,
        data: Transitions,
        loss: TabularLoss,
        *,
        seed: int = 0,
        progress: Progress = silent,
        start: LowRankModel | None = None,
    ) -> LowRankModel:
        """Return a fitted copy of this model. Every loss descends from the logits of `init`.

        A loss that knows its own minimum, as `IteratedVELoss` does, needs no training. Nor does
        `VELoss` where its closed form applies.

        Args:
            start: a fitted model of the same rank and sizes, from whose factors training continues.
        """
        check_log(data)
        check_suits(loss, "tabular")
        settings = {"loss": type(loss).__name__, "transitions": len(data)}
        empirical, schedule = data.empirical, self._schedule()
        with compiling.float32():
            own = LossParams.of(loss, data, seed)
        if found := self._without_training(empirical, loss, own):
            return self._fitted(data, found[0], replace(found[1], settings=settings), own.values)
        with compiling.float32():
            descent = self._descent(data, loss, own, seed, start)
            record = descend(descent, schedule, progress)
            factors, own = descent.point.factors, descent.point.own
        del descent  # It is several times as large as the model.
        record = replace(record, settings=settings | {"seed": seed, **asdict(schedule)})
        mdp = _factored(*factors.in_float64(), empirical)
        return self._fitted(data, mdp, record, jax.device_get(own.values))

    def with_reward(self, function: RewardFunction) -> LowRankModel:
        """This model with another reward, for planning with no refit. Termination is unchanged.

        Each pair pays the function's mean over its logged steps, as it would after a refit.

        Args:
            function: from NumPy arrays of states, actions and next states, each [B], to rewards
                [B]. They hold the log's own labels if it had any, and otherwise indices.
        """
        fit, shape = fit_of(self), self.rewards.shape
        if fit.outcomes is None:
            raise InputError(
                "This model is from a version that kept no next states of its log. Refit it to "
                "give it a new reward."
            )
        steps = fit.outcomes.tocoo()
        actions, states = np.divmod(steps.row.astype(np.intp), shape[1])
        names = map(_values_of, fit.labels) if fit.labels else map(np.arange, shape[::-1])
        state_of, action_of = names
        paid = rewards_of(function, state_of[states], action_of[actions], state_of[steps.col])
        totals = np.bincount(steps.row, paid * steps.data, steps.shape[0])
        rewards = (totals / np.maximum(fit.outcomes.sum(1), 1)).reshape(shape)
        return with_fit(self, fit._replace(mdp=fit.mdp.with_rewards(rewards)))

    def _without_training(
        self, empirical: EmpiricalMDP, loss: TabularLoss, own: LossParams
    ) -> tuple[FactoredMDP | MDP, FitRecord] | None:
        began, minimiser = time.perf_counter(), traits_of(loss).minimiser
        if self.rank == "full":
            return empirical, _untrained_record(loss, own, empirical, empirical)
        check_rank(rank := self.rank, empirical.rewards.size)
        if minimiser and (exact := minimiser(empirical, rank)) is not None:
            mdp = _factored(exact[0], exact[1], empirical)
            return mdp, _untrained_record(loss, own, empirical, mdp)
        may_be_built = self.batch_size is None and isinstance(loss, TabularLoss)
        if may_be_built and (built := loss.equivalent(empirical, rank)):
            (D, K, error), seconds = built, time.perf_counter() - began
            return _factored(D, K, empirical), FitRecord(error, 0, True, seconds, ((0, error),))
        return None

    def _descent(
        self, data: Transitions, loss: Any, own: LossParams, seed: int, start: LowRankModel | None
    ) -> Descent:
        logits = self.init(seeds.stream(seed, "initialisation"), data)
        if start is not None:
            logits = _logits_near(start, logits.softmax())
        if self.batch_size is None or not data.empirical.counts.nnz:
            return MirrorDescent(logits.softmax(), loss.objective(data.empirical), own)
        return MinibatchDescent(logits, loss, own, data, self.batch_size, seed)

    def _shape(self, data: Transitions) -> tuple[int, int, int]:
        """[A, k, S]."""
        check_log(data)
        if self.rank == "full":
            raise InputError("A full-rank model has no parameters; it is data.empirical.")
        actions, states = data.empirical.rewards.shape
        return actions, self.rank, states

    def _fitted(
        self, data: Transitions, mdp: FactoredMDP | MDP, record: FitRecord, own: Any = None
    ) -> LowRankModel:
        ended, counts = data.terminated, data.empirical.counts
        pairs = data.actions[ended].astype(np.intp) * counts.shape[1] + data.states[ended]
        last_steps = np.ones(len(pairs), int), (pairs, data.next_states[ended])
        outcomes = counts + sparse.csr_array(last_steps, counts.shape)
        logged = data.labels, data.spaces, data.empirical.visits, outcomes
        return with_fit(self, TabularFit(mdp, record, *logged, own))

    def _schedule(self) -> Schedule:
        names = "learning_rate", "max_steps", "tolerance", "check_every"
        chosen = {name: value for name in names if (value := getattr(self, name)) is not None}
        return replace(schedule_for(self.batch_size), **chosen)

    @property
    def mdp(self) -> FactoredMDP | MDP:
        """What was learned, as a `TabularModel` with `with_discount` and `with_rewards`."""
        return fit_of(self).mdp

    @property
    def record(self) -> FitRecord:
        """The training loss, the steps, and whether the fit converged."""
        return fit_of(self).record

    @property
    def labels(self) -> Labels | None:
        """The names of the states and actions, where the data had them."""
        return fit_of(self).labels

    @property
    def spaces(self) -> Spaces | None:
        """The data's spaces, with which a plan's player reads observations and gives actions."""
        return fit_of(self).spaces

    @property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """D [A, S, k] and K [A, k, S]."""
        if not isinstance(self.mdp, FactoredMDP):
            raise InputError("A full-rank model has no factors; it is data.empirical.")
        return self.mdp.D, self.mdp.K

    @property
    def params(self) -> Logits:
        """The parameters in the form that `init` gives."""
        D, K = (each.clip(SMALLEST_PROBABILITY) for each in self.factors)
        return Logits._make(np.log(rows).astype(np.float32) for rows in (D.mT, K))

    @property
    def loss_params(self) -> Any:
        """The parameters that its loss owned. No file has them."""
        return fit_of(self).loss_params

    @property
    def rewards(self) -> np.ndarray:
        """The mean reward of each pair, [A, S]."""
        return self.mdp.rewards

    @property
    def continuation(self) -> np.ndarray:
        """How often the episode continued after each pair, [A, S]."""
        return self.mdp.continuation

    @property
    def allowed(self) -> np.ndarray:
        """The state-action pairs that the data holds, [A, S]. No planner chooses another."""
        return self.mdp.allowed

    @property
    def discount(self) -> float:
        """The data's discount factor γ."""
        return self.mdp.discount

    def expect(self, values: np.ndarray) -> np.ndarray:
        """P̃ v = D (K v): [S] to [A, S], or [S, N] to [A, S, N]."""
        return self.mdp.expect(values)

    def sample(
        self, actions: np.ndarray, states: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A next state for each pair, given that the episode continues."""
        return self.mdp.sample(actions, states, rng)

    def evaluate(self, policy: ArrayLike) -> np.ndarray:
        """The value of a policy in the model, [S]."""
        return self.mdp.evaluate(policy)


def _untrained_record(
    loss: TabularLoss, own: LossParams, empirical: EmpiricalMDP, model: FactoredMDP | MDP
) -> FitRecord:
    try:
        with compiling.float32():
            # An MDP answers `expect` and `probability` as the factors do.
            found = given(own.values, loss.objective(empirical))(model)
            return FitRecord(float(found), 0, True, 0.0)
    except AttributeError as error:
        if error.obj is not model:
            raise
        raise InputError(
            f"{type(loss).__name__} reads the model's {error.name}, but rank full has no factors. "
            "Give a number as the rank, or use only expect and probability."
        ) from error


def _factored(D: np.ndarray, K: np.ndarray, mdp: MDP) -> FactoredMDP:
    return FactoredMDP(D, K, mdp.rewards, mdp.continuation, mdp.allowed, mdp.discount)


def _values_of(labels: tuple[str, ...]) -> np.ndarray:
    """Numbers, or text, or else objects. Labels of several columns are tuples."""
    values = list(map(from_label, labels))
    is_plain = {type(value) for value in values} in ({str}, {int}, {float}, {int, float})
    return np.array(values) if is_plain else np.fromiter(values, object)


def _logits_near(start: LowRankModel, drawn: Factors) -> Logits:
    """A tenth of each row is drawn afresh, since a probability near 0 is slow to grow again."""
    D, K = start.factors
    if K.shape != drawn.from_latent.shape:
        raise InputError("start must have this model's rank, and the data's states and actions.")
    mixed = (0.9 * old + 0.1 * new for old, new in zip((D.mT, K), drawn, strict=True))
    return Logits._make(np.log(rows).astype(np.float32) for rows in mixed)


def _pack(model: LowRankModel) -> Contents:
    mdp, _, labels, spaces, visits, outcomes, _ = fit_of(model)
    header = header_of(model) | {"labels": labels}
    header |= {"spaces": spaces._asdict()} if spaces else {}
    stored = {"rewards": mdp.rewards, "continuation": mdp.continuation, "allowed": mdp.allowed}
    stored |= {"visits": visits, "outcomes": None if outcomes is None else _packed_rows(outcomes)}
    stored |= _packed_rows(mdp.transitions) if isinstance(mdp, MDP) else {"D": mdp.D, "K": mdp.K}
    return Contents(header, stored)


def _packed_rows(rows: sparse.csr_array) -> dict[str, Any]:
    return {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}


def _unpacked_rows(stored: dict[str, Any], actions: int, states: int) -> sparse.csr_array:
    entries = arrays.finite("data", stored["data"], None), stored["indices"], stored["indptr"]
    rows = sparse.csr_array(entries, shape=(actions * states, states))
    rows.check_format(full_check=True)
    return rows


def _unpack(contents: Contents) -> LowRankModel:
    header, stored = contents
    shape = actions, states = stored["rewards"].shape
    outside = arrays.finite_fields(stored, rewards=shape, continuation=shape)
    outside["allowed"] = arrays.flags("allowed", stored["allowed"], shape)
    outside["discount"] = header["discount"]
    if "D" in stored:
        mdp: FactoredMDP | MDP = FactoredMDP(stored["D"], stored["K"], **outside)
    else:
        mdp = MDP(_unpacked_rows(stored, *shape), **outside)
    labels = header["labels"] and Labels(*header["labels"])
    if labels and tuple(map(len, labels)) != (states, actions):
        raise ValueError("its labels do not fit its arrays")
    spaces = Spaces(**header["spaces"]) if "spaces" in header else None
    visits = arrays.finite("visits", stored["visits"], shape) if "visits" in stored else None
    outcomes = _unpacked_rows(kept, *shape) if (kept := contents.nested("outcomes")) else None
    fit = TabularFit(mdp, FitRecord(**header["record"]), labels, spaces, visits, outcomes)
    return with_fit(LowRankModel(**header["settings"]), fit)


FORMAT = Format(LowRankModel, 3, _pack, _unpack)
