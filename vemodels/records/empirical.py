"""The MDP that the counts of a log define. Axes: A actions, S states."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from vemodels.records.mdp import MDP
from vemodels.records.spaces import Spaces

if TYPE_CHECKING:
    from vemodels.records.transitions import Labels, Transitions


class EmpiricalMDP(MDP):
    """The MDP of observed frequencies and mean rewards. A pair never seen is not allowed.

    Attributes:
        counts: N(a, s, s′) of the transitions that did not terminate, sparse [A·S, S].
        visits: how often each pair was tried, [A, S].
        labels: the names of the states and actions.
        spaces: the spaces of the transitions.
    """

    def __init__(
        self,
        counts: sparse.csr_array,
        visits: np.ndarray,
        rewards: np.ndarray,
        discount: float,
        labels: Labels | None = None,
        spaces: Spaces | None = None,
    ) -> None:
        continued = counts.sum(1)
        super().__init__(
            sparse.diags_array(1 / np.maximum(continued, 1)) @ counts,
            rewards,
            discount,
            continuation=continued.reshape(visits.shape) / np.maximum(visits, 1),
            allowed=visits > 0,
        )
        self.counts, self.visits, self.labels, self.spaces = counts, visits, labels, spaces


def count_transitions(data: Transitions, num_states: int) -> EmpiricalMDP:
    shape = data.num_actions, num_states
    size = data.num_actions * num_states
    pairs = data.actions.astype(np.intp) * num_states + data.states
    visits = np.bincount(pairs, minlength=size).reshape(shape)
    total_rewards = np.bincount(pairs, data.rewards, minlength=size).reshape(shape)
    continues = ~data.terminated
    triples, repeats = np.unique(
        (pairs * num_states + data.next_states)[continues], return_counts=True
    )
    counts = sparse.csr_array((repeats, np.divmod(triples, num_states)), shape=(size, num_states))
    rewards = total_rewards / np.maximum(visits, 1)
    return EmpiricalMDP(counts, visits, rewards, data.discount, data.labels, data.spaces)
