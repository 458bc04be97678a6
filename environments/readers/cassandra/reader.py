"""Cassandra's .POMDP and .MDP files as environments. docs/pomdp-files.md gives the format."""

from __future__ import annotations

from copy import copy
from functools import cached_property
from os import PathLike
from typing import Self

import numpy as np
from scipy import sparse

from vemodels.environments.exact import POMDPEnv, TabularEnv
from vemodels.environments.readers.cassandra.preamble import Preamble, read_preamble
from vemodels.environments.readers.cassandra.tables import FileTables
from vemodels.environments.readers.cassandra.tokens import Tokens
from vemodels.environments.wrappers.last_action import fold_last_action
from vemodels.errors import InputError, check_discount, check_path
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, check_size


def read_pomdp(
    path: str | PathLike[str], *, discount: float | None = None
) -> POMDPFile | TabularEnv:
    """Read a .POMDP or .MDP file as it stands. No state is guessed to be terminal.

    Args:
        path: a file in Cassandra's format. Its contents, not its suffix, say whether it is an MDP.
        discount: γ, to replace the file's own. It is required if the file has none, or has 1.

    Returns:
        The task, with its exact `pomdp` or `mdp`. An MDP comes back as a `TabularEnv`.
    """
    try:
        with check_path(path).open(encoding="utf-8-sig", errors="replace") as lines:
            tokens = Tokens(lines, str(path))
            preamble = read_preamble(tokens)
            tables = FileTables(tokens, preamble)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    transitions = tables.probabilities("T")
    sensors = tables.probabilities("O") if preamble.observations else None
    rewards = tables.rewards(transitions, sensors)
    if discount is None and preamble.discount in (None, 1):
        has = "no discount" if preamble.discount is None else "a discount of 1"
        raise tokens.error(0, f"the file has {has}. Give one below 1, as in --discount 0.95.")
    mdp = MDP(
        transitions,
        (transitions * rewards).sum(1).reshape(preamble.actions.size, -1),
        check_discount(preamble.discount if discount is None else discount),
        start=preamble.start,
    )
    return TabularEnv(mdp) if sensors is None else POMDPFile(mdp, sensors, rewards, preamble)


class POMDPFile(POMDPEnv):
    """A file's POMDP. `mdp` and `num_observations` are the file's own.

    `pomdp` is dense, and is built on first use. Where observations depend on the action, it has
    more states than the file and one more observation: see `fold_last_action`.
    """

    def __init__(
        self, mdp: MDP, sensors: sparse.csr_array, rewards: sparse.csr_array, preamble: Preamble
    ) -> None:
        self._mdp, self._sensors, self._rewards, self._preamble = mdp, sensors, rewards, preamble
        first_action = sensors[np.arange(sensors.shape[0]) % mdp.num_states]
        self._senses_action = bool(abs(sensors - first_action).max() > 1e-12)
        self._set_up(mdp.num_actions, self.num_observations + self._senses_action, None)

    @property
    def mdp(self) -> MDP:
        return self._mdp

    @property
    def num_observations(self) -> int:
        return self._sensors.shape[1]

    def with_discount(self, discount: float) -> Self:
        changed = copy(self)
        changed._mdp = self._mdp.with_discount(discount)
        vars(changed).pop("pomdp", None)
        return changed

    @cached_property
    def pomdp(self) -> POMDP:
        mdp, preamble = self._mdp, self._preamble
        check_size(mdp.num_actions, mdp.num_states, self.num_observations)
        shape = mdp.num_actions, mdp.num_states, -1
        sensors = self._sensors.toarray().reshape(shape)
        seen = preamble.observations.names if preamble.observations else []
        actions = preamble.actions.names
        if self._senses_action:
            return fold_last_action(
                mdp, sensors, self._rewards, observation_names=seen, action_names=actions
            )
        return POMDP(
            mdp.transitions.toarray().reshape(shape),
            sensors[0],
            self._rewards.toarray().reshape(shape),
            mdp.discount,
            start=mdp.start,
            observation_names=seen,
            action_names=actions,
        )
