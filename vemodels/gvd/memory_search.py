"""Learning a memory by descending a discrepancy, then a policy by ascending the return.

Only shapes and a `MemoryLoss` cause a compilation.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.special import softmax

from vemodels._support import compiling
from vemodels._support.progress import Progress, silent
from vemodels._support.seeds import stream
from vemodels.errors import check_choice, check_count, check_type
from vemodels.gvd import closed_form
from vemodels.gvd.closed_form import Process
from vemodels.gvd.closed_loop import check_pairs, start_value
from vemodels.gvd.settings import MemorySettings, Norm, Objective
from vemodels.interfaces import Policy
from vemodels.policies import TablePolicy
from vemodels.tabular.pomdp import POMDP, Memory
from vemodels.training import train

MAX_LEARNING_PAIRS = 1_000  # Of (s, m) or (o, m). Learning takes thousands of solves of that size.
CHUNK = 200  # The most steps that one compiled call takes.
Descent = tuple[Any, optax.OptState]  # The logits that are being optimised, and Adam's moments.

_INITIAL_SCALE = 0.5
_SOFTENING = 0.1
_DEFAULT_SETTINGS = MemorySettings()
_by_value = attrgetter("value")
_softmax = partial(softmax, axis=-1)


@dataclass(frozen=True)
class Agent:
    """A memory, the policy that was learned with it, and their return."""

    memory: Memory
    policy: np.ndarray
    """π(a | o, m), [O·M, A]."""
    value: float
    """The exact discounted return from the start."""
    unpolished_value: float | None = None
    """With `polish`, the return that the same search gives without it."""

    @property
    def agent(self) -> Policy:
        """The memory and the policy as one, for `evaluate`, `collect` and `save`."""
        return TablePolicy.of(self.policy, self.memory.num_actions, memory=self.memory)


def learn_memory(
    pomdp: POMDP,
    states: int = 2,
    *,
    objective: Objective = "gvd",
    settings: MemorySettings = _DEFAULT_SETTINGS,
    seed: int = 0,
    progress: Progress = silent,
) -> Agent:
    """Learn a memory and a policy that uses it, in float64, and return the best pair found.

    Each round freezes a policy and minimises the objective over the memory's logits. It then
    freezes the memory and maximises the return, starting from a new policy. The memory gets no
    gradient from the return, which only picks the best of the rounds and restarts.
    `settings.polish` adds that gradient afterwards.

    Args:
        states: the number of memory states.
        objective: "gvd" or "ld" minimises that discrepancy. "random" draws a new memory for each
            round, and "none" has one memory state, whatever `states` is. These four get the same
            policy search. "return" spends each round's steps on maximising the return over a new
            memory and policy together.
        progress: called with the steps done and their total.

    Examples:
        >>> from vemodels.environments import TMaze
        >>> from vemodels.gvd import MemorySettings, learn_memory
        >>> pomdp, short = TMaze().pomdp, MemorySettings(restarts=2)
        >>> memoryless = learn_memory(pomdp, objective="none", settings=short)
        >>> learn_memory(pomdp, states=2, settings=short).value > memoryless.value + 0.1
        True
    """
    check_type("settings", settings, MemorySettings, "MemorySettings")
    check_choice("objective", objective, get_args(Objective))
    check_count("states", states)
    states = 1 if objective == "none" else states
    check_pairs(pomdp, states, MAX_LEARNING_PAIRS)
    with compiling.float64():
        search = _Search(pomdp, states, objective, settings, seed, progress)
        agents = [agent for _ in range(settings.restarts) for agent in search.attempt()]
        best = max(agents, key=_by_value)
        if not settings.polish:
            return best
        # The best round is often not the one that polishes best.
        polished = max(best, *map(search.polish, agents), key=_by_value)
        return replace(polished, unpolished_value=best.value)


def best_policy(pomdp: POMDP, memory: Memory, settings: MemorySettings, seed: int) -> Agent:
    """The best of the policy searches that `learn_memory` makes, all on one frozen memory."""
    with compiling.float64():
        search = _Search(pomdp, memory.num_states, "random", settings, seed, silent)
        searches = range(settings.restarts * settings.rounds)
        return max((search.fit_policy(memory.updates) for _ in searches), key=_by_value)


class MemoryLoss(NamedTuple):
    """The discrepancy that memory learning minimises, as a function of the memory's logits."""

    general: bool  # True for the GVD of one-hot z and the reward. LD ignores `discounts`.
    norm: Norm
    squared: bool

    def __call__(
        self,
        logits: Array,
        step: Any,
        process: Process,
        policy: Array,
        discounts: Array,
        reward_scale: Array,
    ) -> Array:
        """The loss at the discounts `discounts[step]`, which are [N, O] or a scalar."""
        chain = closed_form.induce(process, policy, jax.nn.softmax(logits))
        cumulant = closed_form.reward_cumulant(chain, reward_scale)
        if self.general:
            one_hot = closed_form.feature_cumulant(chain)
            cumulant = jax.tree.map(partial(jnp.append, axis=-1), one_hot, cumulant)
        discounts = discounts[step] if self.general else process.discount
        size = closed_form.discrepancy(chain, cumulant, discounts, norm=self.norm)
        return size**2 if self.squared else size


class _Search:
    """One seed's random streams and progress, shared by the stages of `learn_memory`."""

    def __init__(
        self,
        pomdp: POMDP,
        states: int,
        objective: Objective,
        settings: MemorySettings,
        seed: int,
        progress: Progress,
    ) -> None:
        self.process, self.settings, self.progress = Process.of(pomdp), settings, progress
        self.actions, self.observations = pomdp.num_actions, pomdp.num_observations
        self.states, self.ascends = states, objective == "return"
        self.learns = objective in ("ld", "gvd") and states > 1
        self.loss = MemoryLoss(objective == "gvd", settings.norm, settings.squared)
        largest_reward = np.abs(pomdp.rewards[pomdp.transitions > 0]).max(initial=0) or 1.0
        weight = settings.reward_weight if objective == "gvd" else 1.0
        self.reward_scale = weight / float(largest_reward)
        # With separate streams, LD and GVD start from the same memories and policies.
        self.memory_rng, self.policy_rng, self.candidate_rng, self.discount_rng = (
            stream(seed, purpose) for purpose in ("memory", "policy", "candidates", "discounts")
        )
        self.done = 0
        memory_steps = settings.memory_steps if self.learns or self.ascends else 0
        self.round_steps = settings.policy_steps + memory_steps
        self.total = settings.restarts * (
            settings.rounds * (self.round_steps + settings.polish * settings.polish_steps)
            + (self.learns and settings.first_policy == "return") * settings.policy_steps
        )

    def attempt(self) -> Iterator[Agent]:
        """The agent after each round."""
        settings = self.settings
        if not self.learns:
            for _ in range(settings.rounds):
                logits = self.random_logits()
                if self.ascends:
                    yield self.fit_both(self.policy_logits(self.states), logits, self.round_steps)
                else:
                    yield self.fit_policy(_softmax(logits))
            return
        logits = self.random_logits()
        policy = first = np.repeat(self.first_policy(logits), self.states, axis=0)
        for _ in range(settings.rounds):
            logits = self.fit_memory(logits, policy)
            agent = self.fit_policy(_softmax(logits))
            yield agent
            policy = (1 - settings.exploration) * agent.policy + settings.exploration * first
            logits = settings.carry_over * logits

    def random_logits(self) -> np.ndarray:
        """The logits of a new memory, [A, O, M, M]."""
        shape = self.actions, self.observations, self.states, self.states
        return self.memory_rng.normal(0, _INITIAL_SCALE, shape)

    def policy_logits(self, states: int) -> np.ndarray:
        """The logits of a new policy, [O·M, A]."""
        return self.policy_rng.normal(0, _INITIAL_SCALE, (self.observations * states, self.actions))

    def first_policy(self, logits: np.ndarray) -> np.ndarray:
        """The memoryless policy [O, A] under which the memory starts to learn."""
        if self.settings.first_policy == "return":
            return self.fit_policy(np.ones((self.actions, self.observations, 1, 1))).policy
        shape = self.settings.candidates, self.observations
        candidates = self.candidate_rng.dirichlet(np.ones(self.actions), shape)
        # The random memory stays attached: without it every candidate is 0 on Parity Check.
        sizes = rank_policies(self.loss, self.process, candidates, logits, self.reward_scale)
        return candidates[np.argmax(sizes)]

    def fit_memory(self, logits: np.ndarray, policy: np.ndarray) -> np.ndarray:
        """The memory's logits after descending the discrepancy under a frozen policy."""
        settings = self.settings
        shape = settings.discount_count, self.observations
        fixed = self.discount_rng.uniform(*settings.discount_range, shape)

        def given() -> tuple[Any, ...]:
            discounts = np.broadcast_to(fixed, (CHUNK, *shape))
            if settings.redraw_discounts:
                discounts = self.discount_rng.uniform(*settings.discount_range, discounts.shape)
            return policy, discounts, self.reward_scale

        return self.run(self.loss, logits, settings.memory_steps, "memory_learning_rate", given)

    def fit_policy(self, updates: np.ndarray) -> Agent:
        """The agent after ascending the return from a fresh policy, with a frozen memory."""
        logits, steps = self.policy_logits(updates.shape[-1]), self.settings.policy_steps
        logits = self.run(_policy_loss, logits, steps, "policy_learning_rate", lambda: [updates])
        return self.scored(_softmax(logits), updates)

    def fit_both(self, policy: np.ndarray, memory: np.ndarray, steps: int) -> Agent:
        """The agent after ascending the return from these logits of a policy and a memory."""
        logits = self.run(_joint_loss, (policy, memory), steps, "polish_learning_rate", tuple)
        return self.scored(*map(_softmax, logits))

    def polish(self, agent: Agent) -> Agent:
        """Ascend the return from `agent`, softened first so that no softmax is saturated."""
        policy, memory = (
            np.log((1 - _SOFTENING) * probs + _SOFTENING / probs.shape[-1])
            for probs in (agent.policy, agent.memory.updates)
        )
        return self.fit_both(policy, memory, self.settings.polish_steps)

    def scored(self, policy: np.ndarray, updates: np.ndarray) -> Agent:
        return Agent(Memory(updates), policy, float(start_value(self.process, policy, updates)))

    def run(self, loss: Any, logits: Any, steps: int, rate: str, given: Callable[[], Any]) -> Any:
        """The logits after `steps` of `descend`, where `rate` names the learning rate's setting.

        For each chunk of steps, `given` makes the loss's arguments after the process.
        """
        rates = getattr(self.settings, rate), self.settings.adam_beta2

        def chunk(state: Descent, numbers: range) -> tuple[Descent, Any]:
            state = descend(loss, state, len(numbers), *rates, self.process, *given())
            self.done += len(numbers)
            self.progress(self.done, self.total)
            return state, jax.tree.map(np.sum, jax.device_get(state[0]))

        advice = f"Lower {rate}."
        state, _ = train(chunk, begin(logits), steps, chunk=CHUNK, name="Learning", advice=advice)
        return jax.device_get(state[0])


def _policy_loss(logits: Array, step: Array, process: Process, memory: Array) -> Array:
    return -closed_form.start_value(process, jax.nn.softmax(logits), memory)


def _joint_loss(logits: tuple[Array, Array], step: Array, process: Process) -> Array:
    return -closed_form.start_value(process, *map(jax.nn.softmax, logits))


@jax.jit
def begin(logits: Any) -> Descent:
    return logits, optax.scale_by_adam().init(logits)


@partial(jax.jit, static_argnames="loss")
def descend(
    loss: Any, state: Descent, count: int, rate: float, beta2: float, *given: Any
) -> Descent:
    """`count` of Adam's steps down `loss(logits, step, *given)`."""

    def step(index: Array, state: Descent) -> Descent:
        gradient = jax.grad(loss)(state[0], index, *given)
        direction, moments = optax.scale_by_adam(b2=beta2).update(gradient, state[1])
        return optax.tree.add_scale(state[0], -rate, direction), moments

    return jax.lax.fori_loop(0, count, step, state)


@partial(jax.jit, static_argnames="loss")
def rank_policies(
    loss: MemoryLoss, process: Process, candidates: Array, logits: Array, reward_scale: Array
) -> Array:
    """`loss` at the constant discount γ, under each of the memoryless policies [N, O, A]."""

    def size(policy: Array) -> Array:
        copied = jnp.repeat(policy, logits.shape[-1], axis=0)
        return loss(logits, 0, process, copied, process.discount[None], reward_scale)

    return jax.lax.map(size, candidates)
