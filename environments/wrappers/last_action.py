"""Observations that depend on the last action, as a POMDP in which they depend on the state."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from vemodels.tabular.bellman import uniform_policy
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, check_size


def fold_last_action(
    mdp: MDP,  # The hidden process, in which episodes never end.
    sensors: np.ndarray,  # P(o | a, s′), [A, S, O].
    rewards: np.ndarray | sparse.sparray,  # R(a, s, s′), [A·S, S] with row a·S + s.
    *,
    observation_names: Sequence[str],
    action_names: Sequence[str],
) -> POMDP:
    """The POMDP whose states are the reachable pairs (state, last action).

    Pairs of one state that emit alike are merged, which changes nothing that an agent can see.
    Before the first action a state shows a new observation, "start", which is numbered last.
    """
    num_actions, num_states, num_observations = sensors.shape
    possible = mdp.transitions.tocoo()
    action, source = np.divmod(possible.row, num_states)
    first, graph = np.flatnonzero(mdp.start), mdp.chain(uniform_policy(mdp.allowed))
    live = np.isfinite(sparse.csgraph.dijkstra(graph, indices=first, min_only=True))[source]
    entered = np.zeros((num_actions, num_states), dtype=bool)
    entered[action[live], possible.col[live]] = True

    described = np.column_stack([np.nonzero(entered)[1], sensors[entered]])
    kinds, kind_of = np.unique(described, axis=0, return_inverse=True)
    hidden = np.concatenate([first, kinds[:, 0].astype(int)])
    check_size(num_actions, len(hidden), num_observations + 1)

    emissions = np.zeros((len(hidden), num_observations + 1))
    emissions[: len(first), -1] = 1
    emissions[len(first) :, :-1] = kinds[:, 1:]
    arrives = np.zeros((num_actions, 1, len(hidden)))
    arrives[np.nonzero(entered)[0], 0, len(first) + kind_of] = 1

    def among_pairs(table: np.ndarray | sparse.sparray) -> np.ndarray:
        rows = (np.arange(num_actions)[:, None] * num_states + hidden).ravel()
        chosen = sparse.csr_array(table)[rows][:, hidden]
        return chosen.toarray().reshape(num_actions, len(hidden), -1) * arrives

    return POMDP(
        among_pairs(mdp.transitions),
        emissions,
        among_pairs(rewards),
        mdp.discount,
        start=np.pad(mdp.start[first], (0, len(kinds))),
        observation_names=[*observation_names, "start"],
        action_names=action_names,
    )
