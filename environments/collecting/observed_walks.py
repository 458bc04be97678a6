"""Random walks in a POMDP, as an agent with a memory sees them: over z = (o, m)."""

import numpy as np

from vemodels._support.seeds import stream
from vemodels.data.transitions import Transitions
from vemodels.errors import InputError
from vemodels.tabular.mdp import RowSampler
from vemodels.tabular.pomdp import POMDP, Memory


def collect_observed(pomdp: POMDP, memory: Memory, steps: int, seed: int) -> Transitions:
    """Whole episodes from the start, each truncated with probability 1 − γ after every step.

    Each z then stands for its hidden states in proportion to their discounted occupancy, so the
    empirical model tends to the effective MDP. An observation that only terminal states emit is a
    state with no action.
    """
    memory.check_fits(pomdp)
    if not pomdp.start[~pomdp.terminal].any():
        raise InputError("Every start state is terminal, so there is nothing to collect.")
    walker, rng = _Walker(pomdp, memory), stream(seed, "data")
    batches, left, mean_length = [], steps, 1 / (1 - pomdp.discount)
    while left > 0:
        episodes = int(min(left, 1 << 20) / mean_length) + 1
        lengths = np.minimum(rng.geometric(1 - pomdp.discount, episodes), left)
        batches.append(walker.walk(lengths, rng))
        taken = len(batches[-1][0])
        left, mean_length = left - taken, max(taken / episodes, 1)
    return Transitions(
        *(np.concatenate(column)[:steps] for column in zip(*batches, strict=True)),
        num_states=pomdp.num_observations * memory.num_states,
        num_actions=pomdp.num_actions,
        discount=pomdp.discount,
        is_offline=False,
    )


class _Walker:
    def __init__(self, pomdp: POMDP, memory: Memory) -> None:
        self._pomdp, self._size = pomdp, memory.num_states
        self._begin, self._emit = RowSampler(pomdp.start[None]), RowSampler(pomdp.emissions)
        self._move = RowSampler(pomdp.transitions.reshape(-1, pomdp.num_states))
        self._remember = RowSampler(memory.updates.reshape(-1, memory.num_states))
        self._has_action = pomdp.emissions[~pomdp.terminal].sum(0) > 0

    def walk(self, lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """The columns of `Transitions` for episodes of at most these lengths, one after another."""
        pomdp, size = self._pomdp, self._size
        episode = np.arange(len(lengths))
        state = self._begin(np.zeros_like(episode), rng)
        seen = self._emit(state, rng) * size
        rows = []
        for age in range(lengths.max()):
            continues = (age < lengths[episode]) & self._has_action[seen // size]
            episode, state, seen = episode[continues], state[continues], seen[continues]
            action = rng.integers(pomdp.num_actions, size=len(state))
            following = self._move(action * pomdp.num_states + state, rng)
            remembered = self._remember(action * pomdp.num_observations * size + seen, rng)
            next_seen = self._emit(following, rng) * size + remembered
            # In a terminal state that looks like a live one, the agent acts and the episode ends.
            ended = pomdp.terminal[state]
            reward = pomdp.rewards[action, state, following]
            rows.append((episode, seen, action, reward, next_seen, ended))
            episode, state, seen = episode[~ended], following[~ended], next_seen[~ended]
            if not episode.size:
                break
        episodes, *columns = map(np.concatenate, zip(*rows, strict=True))
        order = np.argsort(episodes, kind="stable")
        columns = [column[order] for column in columns]
        is_last = np.diff(episodes[order], append=-1) != 0
        return [*columns, is_last & ~columns[-1]]
