"""Transformations of a POMDP: adding a memory, or making the rewards observable."""

import numpy as np

from vemodels.tabular.pomdp import POMDP, Memory, check_pomdp, check_size


def augment(pomdp: POMDP, memory: Memory) -> POMDP:
    """The POMDP in which the memory is part of the state, and z = o·M + m is the observation.

    The memory must update on the very observation that the agent acted on, so a state is
    (s, o, m), for each o that s can emit. Without noisy observations, that is s·M + m.

    After Allen et al. (2024), https://arxiv.org/abs/2407.07333.

    Args:
        pomdp: the task.
        memory: the memory to make part of the task.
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
    hidden = np.repeat(states, slots)
    return POMDP(
        transitions.reshape(actions, size, size),
        np.kron(np.eye(pomdp.num_observations)[seen], np.eye(slots)),
        pomdp.rewards[:, hidden][:, :, hidden],
        pomdp.discount,
        start=np.kron(pomdp.start[states] * probs, np.eye(slots)[0]),
        terminal=pomdp.terminal[hidden],
        observation_names=[
            f"{name}, memory {slot}" for name in pomdp.observation_names for slot in range(slots)
        ],
        action_names=pomdp.action_names,
    )


def show_rewards(pomdp: POMDP) -> POMDP:
    """The POMDP whose observation is (o, the reward just paid); the first shows a reward of 0.

    A state is (s, the reward paid on entering it). Only pairs that can occur are kept. This is
    a different task: an agent that sees rewards may earn more.
    """
    check_pomdp(pomdp)
    entered = np.nonzero(pomdp.transitions)
    first = np.flatnonzero(pomdp.start)
    arrivals = np.column_stack(
        [np.append(entered[2], first), np.append(pomdp.rewards[entered], np.zeros(len(first)))]
    )
    pairs = np.unique(arrivals + 0.0, axis=0)  # Adding 0 turns −0 into 0.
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
