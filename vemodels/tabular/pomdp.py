"""The finite partially observable MDP, the memory that an agent may carry, and transformations."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from vemodels._support import arrays, footprint
from vemodels.data.spaces import Labels
from vemodels.errors import InputError, check_count, check_discount, check_type
from vemodels.storage.archive import Contents, Format
from vemodels.tabular.mdp import MDP

MAX_ENTRIES = 50_000_000  # The most in one array of a POMDP that vemodels derives: 400 MB.


class POMDP:
    """A finite POMDP with dense arrays. Treat it as read-only.

    A step draws o ~ Φ(s), then the agent's action a, then s′ ~ T(a, s), and pays R(a, s, s′).

    Args:
        transitions: the transition probabilities T, [A, S, S].
        emissions: the observation probabilities Φ, [S, O].
        rewards: R, [A, S, S], or [A, S] if it does not depend on s′.
        discount: the discount factor γ, in [0, 1).
        start: the distribution of the first state, [S]. Uniform by default.
        terminal: which states end an episode, [S]. Such a state emits one observation and pays
            nothing: its rows of T and R are stored as 0. None by default.
        observation_names: the observations' labels in tables and drawings. Indices by default.
        action_names: the actions' labels. Indices by default.

    Examples:
        >>> from vemodels import POMDP
        >>> swap, one_observation = [[0, 1], [1, 0]], [[1], [1]]
        >>> pomdp = POMDP([swap], one_observation, rewards=[[0, 3]], discount=0.5)
        >>> pomdp.mdp.evaluate([0, 0]).round(6).tolist()
        [2.0, 4.0]
    """

    def __init__(
        self,
        transitions: ArrayLike,
        emissions: ArrayLike,
        rewards: ArrayLike,
        discount: float,
        *,
        start: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        self.emissions = arrays.distributions("emissions", emissions, (None, None))
        self.num_states, self.num_observations = self.emissions.shape
        size = self.num_states
        terminal = np.zeros(size) if terminal is None else terminal
        self.terminal = ends = arrays.flags("terminal", terminal, (size,))
        moves = arrays.distributions("transitions", transitions, (None, size, size), exempt=ends)
        if not moves.size:
            raise InputError("A POMDP needs at least one state and one action.")
        self.transitions, self.num_actions = moves, len(moves)
        self.transitions[:, ends] = 0
        if np.asarray(rewards, dtype=object if isinstance(rewards, list) else None).ndim == 3:
            self.rewards = arrays.finite("rewards", rewards, moves.shape) * ~ends[:, None]
        else:
            by_pair = arrays.finite("rewards", rewards, moves.shape[:2]) * ~ends
            self.rewards = np.broadcast_to(by_pair[..., None], moves.shape)
        self.expected_rewards = np.einsum("ast,ast->as", self.transitions, self.rewards)
        self.discount = check_discount(discount)
        start = np.full(size, 1 / size) if start is None else start
        self.start = arrays.distributions("start", start, (size,))
        self.observation_names = _names("observation", observation_names, self.num_observations)
        self.action_names = _names("action", action_names, self.num_actions)

    @classmethod
    def from_mdp(cls, mdp: MDP, observations: ArrayLike | None = None) -> Self:
        """The POMDP in which state s of `mdp` emits `observations[s]`, or by default s itself.

        If an action can end the episode, a terminal state and its observation are appended.
        """
        size, terminal = mdp.num_states, ~mdp.allowed.any(0)
        if not (mdp.allowed | terminal).all():
            action, state = np.argwhere(~(mdp.allowed | terminal))[0]
            raise InputError(
                f"The MDP forbids action {action} in state {state}, but a POMDP allows every "
                "action everywhere. Give that pair a transition and a reward."
            )
        shown = np.arange(size) if observations is None else observations
        shown = arrays.indices("observations", shown, (size,), size)
        names = [str(index) for index in range(shown.max() + 1)]
        terminates = (1 - mdp.continuation) * mdp.allowed
        extra = int(terminates.any())
        check_size(mdp.num_actions, size + extra, len(names) + extra)
        transitions = np.zeros((mdp.num_actions, size + extra, size + extra))
        next_states = mdp.transitions.toarray().reshape(-1, size, size)
        transitions[:, :size, :size] = next_states * mdp.continuation[..., None]
        if extra:
            transitions[:, :size, size] = terminates
            shown, terminal = np.append(shown, len(names)), np.append(terminal, True)
            names.append("end")
        return cls(
            transitions,
            np.eye(len(names))[shown],
            np.pad(mdp.rewards, ((0, 0), (0, extra))),
            mdp.discount,
            start=np.pad(mdp.start, (0, extra)),
            terminal=terminal,
            observation_names=names,
        )

    def __repr__(self) -> str:
        sizes = f"states={self.num_states}, actions={self.num_actions}"
        return f"POMDP({sizes}, observations={self.num_observations}, discount={self.discount})"

    def with_discount(self, discount: float) -> Self:
        """The same process at another γ."""
        changed = copy(self)
        changed.discount = check_discount(discount)
        vars(changed).pop("mdp", None)
        return changed

    @cached_property
    def mdp(self) -> MDP:
        """The fully observed MDP, in which a terminal state has no action."""
        rewards = self.expected_rewards
        allowed = np.broadcast_to(~self.terminal, rewards.shape)
        return MDP(self.transitions, rewards, self.discount, start=self.start, allowed=allowed)


class Memory:
    """A stochastic state machine that starts in state 0. Treat it as read-only.

    After seeing o in memory state m and taking action a, it moves to m′ ~ μ(a, o, m). An agent
    with a memory acts on z = (o, m), which has the index o·M + m.

    Args:
        updates: the update probabilities μ, [A, O, M, M].
        labels: the names of the observations and actions, where it was learned from a log.
    """

    def __init__(self, updates: ArrayLike, *, labels: Labels | None = None) -> None:
        self.updates = arrays.distributions("updates", updates, (None, None, None, None))
        self.num_actions, self.num_observations, self.num_states, last = self.updates.shape
        if last != self.num_states or not self.updates.size:
            shape = list(self.updates.shape)
            raise InputError(f"updates must have shape [A, O, M, M], not {shape}.")
        self.labels = labels and Labels(
            _names("observation", labels[0], self.num_observations),
            _names("action", labels[1], self.num_actions),
        )

    @classmethod
    def blank(cls, pomdp: POMDP, states: int = 1) -> Self:
        """The memory that stays where it is, and so remembers nothing."""
        stay = np.eye(check_count("states", states))
        return cls(np.tile(stay, (pomdp.num_actions, pomdp.num_observations, 1, 1)))

    def __repr__(self) -> str:
        sizes = f"states={self.num_states}, actions={self.num_actions}"
        return f"Memory({sizes}, observations={self.num_observations})"

    def check_fits(self, pomdp: POMDP) -> None:
        """Refuse a POMDP with other numbers of actions or observations."""
        if self.updates.shape[:2] != (pomdp.num_actions, pomdp.num_observations):
            raise InputError(
                f"{self!r} does not fit {pomdp!r}: they need the same numbers of actions and "
                "observations. Use a memory that was made for this task."
            )


# Version 1 had no labels.
MEMORY_FORMAT = Format(
    Memory,
    2,
    lambda memory: Contents({"labels": memory.labels}, {"updates": memory.updates}),
    lambda contents: Memory(contents.arrays["updates"], labels=contents.header.get("labels")),
)


def augment(pomdp: POMDP, memory: Memory) -> POMDP:
    """The POMDP in which the memory is part of the state, and z = o·M + m is the observation.

    The memory must update on the very observation that the agent acted on, so a state is
    (s, o, m), for each o that s can emit. Without noisy observations, that is s·M + m.

    After Allen et al. (2024), https://arxiv.org/abs/2407.07333.
    """
    check_pomdp(pomdp, memory)
    memory.check_fits(pomdp)
    states, seen = np.nonzero(pomdp.emissions)
    actions, slots = pomdp.num_actions, memory.num_states
    size, observations = len(states) * slots, pomdp.num_observations * slots
    check_size(actions, size, observations)
    probs = pomdp.emissions[states, seen]
    onward = pomdp.transitions[:, states][:, :, states] * probs
    transitions = np.einsum("aij,aimn->aimjn", onward, memory.updates[:, seen])
    hidden, names = np.repeat(states, slots), pomdp.observation_names
    return POMDP(
        transitions.reshape(actions, size, size),
        np.kron(np.eye(pomdp.num_observations)[seen], np.eye(slots)),
        pomdp.rewards[:, hidden][:, :, hidden],
        pomdp.discount,
        start=np.kron(pomdp.start[states] * probs, np.eye(slots)[0]),
        terminal=pomdp.terminal[hidden],
        observation_names=[f"{name}, memory {slot}" for name in names for slot in range(slots)],
        action_names=pomdp.action_names,
    )


def show_rewards(pomdp: POMDP) -> POMDP:
    """The POMDP whose observation is (o, the reward just paid); the first shows a reward of 0.

    A state is (s, the reward paid on entering it). Only pairs that can occur are kept. This is
    a different task: an agent that sees rewards may earn more.
    """
    check_pomdp(pomdp)
    entered, first = np.nonzero(pomdp.transitions), np.flatnonzero(pomdp.start)
    arrivals = np.hstack([[entered[2], pomdp.rewards[entered]], [first, np.zeros(len(first))]])
    pairs = np.unique(arrivals.T + 0.0, axis=0)  # Adding 0 turns −0 into 0.
    hidden, paid = pairs[:, 0].astype(int), pairs[:, 1]
    emitting, seen = np.nonzero(pomdp.emissions[hidden])
    shown, column = np.unique(np.column_stack([seen, paid[emitting]]), axis=0, return_inverse=True)
    check_size(pomdp.num_actions, len(pairs), len(shown))
    emissions = np.zeros((len(pairs), len(shown)))
    emissions[emitting, column] = pomdp.emissions[hidden[emitting], seen]
    rewards = pomdp.rewards[:, hidden][:, :, hidden]
    return POMDP(
        pomdp.transitions[:, hidden][:, :, hidden] * (rewards == paid),
        emissions,
        rewards,
        pomdp.discount,
        start=pomdp.start[hidden] * (paid == 0),
        terminal=pomdp.terminal[hidden],
        observation_names=[f"{pomdp.observation_names[int(o)]}, reward {r:g}" for o, r in shown],
        action_names=pomdp.action_names,
    )


def check_pomdp(pomdp: object, memory: object = None) -> None:
    check_type("pomdp", pomdp, POMDP, "a POMDP, such as env.pomdp or POMDP.from_mdp(env.mdp)")
    check_type("memory", memory, Memory | None, "a Memory")


def check_size(actions: int, states: int, observations: int) -> None:
    """Refuse a POMDP whose dense arrays would be too large, before they are built."""
    if (entries := actions * states * max(states, observations)) > MAX_ENTRIES:
        raise InputError(
            f"A POMDP with {states:,} states, {actions:,} actions and {observations:,} "
            f"observations is too large: its dense arrays may hold {MAX_ENTRIES:,} entries each. "
            "Use a smaller task."
        )
    footprint.check_dense_pomdp(entries)


def _names(kind: str, names: Sequence[str] | None, count: int) -> tuple[str, ...]:
    labels = tuple(map(str, range(count) if names is None else names))
    if len(labels) != count:
        raise InputError(f"{kind}_names has {len(labels)} names for {count} {kind}s.")
    return labels
