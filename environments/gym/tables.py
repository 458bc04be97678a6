"""Exact tasks from the `P` tables of Gymnasium's toy-text environments."""

import warnings
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Discrete
from scipy import sparse

from vemodels._support import arrays
from vemodels.environments.gym.spaces import layers, name_of, single_spaces
from vemodels.environments.gym.stepping import HostStepper
from vemodels.environments.gym.table_checks import Outcomes, disagreement, is_unlikely
from vemodels.environments.interfaces.tabular_env import Step, TabularEnv
from vemodels.errors import InputError, VemodelsWarning
from vemodels.tabular.mdp import MDP, RowSampler

_START_SAMPLES = 10_000
# Any other wrapper may change rewards, observations or actions, and `P` would not know.
_TRANSPARENT = (
    wrappers.Autoreset,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
)


def is_transparent(env: gymnasium.Env) -> bool:
    """Whether `env` has the dynamics of `env.unwrapped`, apart from a time limit."""
    return all(isinstance(layer, _TRANSPARENT) for layer in layers(env)[:-1])


def exact_form(env: gymnasium.Env, discount: float) -> "TableEnv | None":
    """The task that the table `P` defines, if `env` has one and its steps agree with it."""
    if _table_owner(env) is None:
        return None
    table = TableEnv(env, discount)
    fault = None
    has_step = type(env.unwrapped).step is not gymnasium.Env.step
    with suppress(NotImplementedError):  # A task that cannot be stepped has only its table.
        if has_step and not _is_gymnasiums_own(env, "step"):
            fault = disagreement(env, table.mdp, table._outcomes)
    if fault:
        message = f"{name_of(env)} does not follow its table P: {fault}. It is sampled instead."
        warnings.warn(message, VemodelsWarning, stacklevel=1)
        return None
    return table


def _table_owner(env: gymnasium.Env) -> Any:
    """The outermost layer with a `P`, unless a wrapper around it could have changed the task."""
    if not all(isinstance(space, Discrete) for space in single_spaces(env)):
        return None
    for layer in layers(env):
        if isinstance(getattr(layer, "P", None), dict | list):
            # Taxi's passenger can change destination in `step`, which its table leaves out.
            return None if getattr(layer, "fickle_passenger", False) else layer
        if not isinstance(layer, _TRANSPARENT):
            break
    return None


def _is_gymnasiums_own(env: gymnasium.Env, method: str) -> bool:
    home = getattr(getattr(_table_owner(env), method), "__module__", "")
    return home.startswith("gymnasium.envs.toy_text.")


class TableEnv(TabularEnv):
    """The task that P[state][action] = [(probability, next state, reward, terminated)] defines.

    States and actions count from 0, whatever their spaces start at. It has no time limit, and
    an action that a state leaves out is not allowed there.
    """

    _from_gymnasium = True

    def __init__(self, env: Any, discount: float) -> None:
        states, actions = env.observation_space, env.action_space
        shape = int(actions.n), int(states.n)
        P = _table_owner(env).P
        try:
            outcomes = np.array(
                [
                    (pair, *outcome)
                    for pair, (a, s) in enumerate(np.ndindex(shape))
                    for outcome in _outcomes_of(P[s + int(states.start)], a + int(actions.start))
                ],
                float,
            )
            pairs, probs, next_states, rewards, ends = outcomes.T
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                "P[state][action] must list (probability, next state, reward, terminated) for "
                f"every state ({type(error).__name__}: {error})."
            ) from error
        pairs, ends = pairs.astype(int), ends.astype(bool)
        next_states = next_states.astype(int) - states.start
        # A terminating outcome may name a next state that does not exist, such as −1.
        is_beyond = ends & ((next_states < 0) | (next_states >= shape[1]))
        next_states = arrays.indices(
            "P's next states", np.where(is_beyond, pairs % shape[1], next_states), (None,), shape[1]
        )

        def total(weights: np.ndarray) -> np.ndarray:
            return np.bincount(pairs, weights, shape[0] * shape[1]).reshape(shape)

        allowed = total(np.ones(len(pairs))) > 0
        arrays.check_totals("P, by [action, state],", total(probs), exempt=~allowed)
        probs = probs / total(probs).ravel()[pairs]
        onward = probs * ~ends
        continuation = np.minimum(total(onward), 1)
        given_onward = onward / np.where(continuation > 0, continuation, 1).ravel()[pairs]
        # A next state that is listed twice is summed here.
        transitions = sparse.csr_array(
            (given_onward, (pairs, next_states)), shape=(continuation.size, shape[1])
        )
        mdp = MDP(
            transitions,
            total(probs * rewards),
            discount,
            start=_start_distribution(env),
            continuation=continuation,
            allowed=allowed,
        )
        self._outcomes = Outcomes(pairs, probs, next_states, rewards, ends)
        self._draw_outcome = RowSampler(
            sparse.csr_array(
                (probs, (pairs, np.arange(len(pairs)))), shape=(allowed.size, len(pairs))
            )
        )
        super().__init__(mdp, coordinates=_coordinates(_table_owner(env), shape[1]))

    def transition(self, actions: np.ndarray, states: np.ndarray, rng: np.random.Generator) -> Step:
        actions = arrays.indices("actions", actions, states.shape, self.mdp.num_actions)
        drawn = self._draw_outcome(actions * self.mdp.num_states + states, rng)
        outcomes = self._outcomes
        return Step(outcomes.next_states[drawn], outcomes.rewards[drawn], outcomes.ends[drawn])


def _outcomes_of(actions: Any, action: int) -> Any:
    return actions.get(action, ()) if isinstance(actions, dict) else actions[action]


def _start_distribution(env: Any) -> np.ndarray:
    stated = getattr(_table_owner(env), "initial_state_distrib", None)
    has_no_reset = type(env.unwrapped).reset is gymnasium.Env.reset
    if stated is not None and (has_no_reset or _is_gymnasiums_own(env, "reset")):
        return stated
    stepper, counts = HostStepper(env), np.zeros(env.observation_space.n)
    stepper.reset(0)
    for _ in range(_START_SAMPLES):
        stepper.reset()
        counts[stepper.observation] += 1
    if stated is not None:
        if not is_unlikely(counts, _START_SAMPLES, np.asarray(stated)).any():
            return stated
        message = (
            f"{name_of(env)} does not follow its initial_state_distrib, so resets are counted."
        )
        warnings.warn(message, VemodelsWarning, stacklevel=1)
    return counts / _START_SAMPLES


def _coordinates(env: Any, num_states: int) -> np.ndarray | None:
    if hasattr(env, "decode"):  # Taxi
        return np.array([list(env.decode(state)) for state in range(num_states)])
    board = np.shape(env.desc) if hasattr(env, "desc") else getattr(env, "shape", ())
    if np.prod(board) == num_states and len(board):  # FrozenLake, CliffWalking
        return np.column_stack(np.unravel_index(np.arange(num_states), board))
    return None
