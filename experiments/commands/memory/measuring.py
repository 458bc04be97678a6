"""One cell of `memory`: learn, score, and describe the agent as a state machine."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from vemodels._support.progress import Progress
from vemodels.experiments.commands.memory.settings import MemorySearch
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.stages.pomdps import pomdp_of, scale_of
from vemodels.experiments.sweeps.sharing import task
from vemodels.gvd.closed_loop import ClosedLoop, check_pairs
from vemodels.gvd.memory_search import MAX_LEARNING_PAIRS, Agent, learn_memory
from vemodels.gvd.settings import MemorySettings, Norm
from vemodels.tabular.pomdp import POMDP

_Cell = TypeVar("_Cell", bound=MemorySearch)

_FOR_ALL = ("restarts", "rounds", "policy_steps")
_FOR_A_FIXED_MEMORY = (*_FOR_ALL, "policy_learning_rate")
_FOR_LD = (*_FOR_A_FIXED_MEMORY, "candidates", "memory_steps", "memory_learning_rate", "lambdas")
_USED_BY = {
    "none": _FOR_A_FIXED_MEMORY,
    "random": _FOR_A_FIXED_MEMORY,
    "ld": _FOR_LD,
    "gvd": (*_FOR_LD, "reward_weight", "min_discount", "max_discount", "discount_count"),
    "return": (*_FOR_ALL, "memory_steps", "polish_learning_rate"),
}
_FOR_POLISHING = ("polish_steps", "polish_learning_rate")
_FROM_THE_PROTOCOL = (*_USED_BY["gvd"], *_FOR_POLISHING)
_RULES_PER_STATE = 10


def resolve(cell: _Cell, pomdp: POMDP | None = None) -> _Cell:
    """Fill in the protocol, and blank what the objective ignores so that such cells merge."""
    settings = settings_of(cell)
    low, high = settings.discount_range
    known = vars(settings) | {"lambdas": settings.norm.lambdas, "min_discount": low}
    known |= {"max_discount": high}
    used = {*_USED_BY[cell.objective], *_FOR_POLISHING * cell.polish}
    if settings.first_policy == "return":
        used.discard("candidates")
    resolved: dict[str, Any] = {n: known[n] if n in used else None for n in _FROM_THE_PROTOCOL}
    resolved["action_values"] = cell.action_values and "lambdas" in used
    states = 1 if cell.objective == "none" else cell.memory_states
    pomdp = pomdp or pomdp_of(cell.env, cell.discount, cell.show_rewards)
    check_pairs(pomdp, states, MAX_LEARNING_PAIRS)
    return replace(cell, memory_states=states, **resolved)


def learn(cell: MemorySearch, pomdp: POMDP, progress: Progress) -> Agent:
    given: dict[str, Any] = {"objective": cell.objective, "settings": settings_of(cell)}
    return learn_memory(pomdp, cell.memory_states, seed=cell.seed, progress=progress, **given)


def measure(cell: MemorySearch, progress: Progress) -> Outcome:
    pomdp = pomdp_of(cell.env, cell.discount, cell.show_rewards)
    scale, agent = scale_of(pomdp), learn(cell, pomdp, progress)
    measures = {
        "value": agent.value,
        "unpolished_value": agent.unpolished_value if cell.polish else agent.value,
        **scale.columns(agent.value),
    }
    details = {"rules": rules(pomdp, agent)} if cell.memory_states > 1 else {}
    return Outcome(measures, details, agent.agent)


def rules(pomdp: POMDP, agent: Agent) -> list[dict[str, Any]]:
    """What the agent mostly does: in each memory state, its commonest (o, a, m′).

    A rule's "chance" is P(a, m′ | o, m). Rare rules and terminal observations are left out.
    """
    loop, states = ClosedLoop(pomdp, agent.policy, agent.memory), agent.memory.num_states
    effective = loop.effective_mdp()
    acts = effective.allowed.any(0)
    visits = (loop.occupancy * acts).reshape(-1, states)
    # What the memory does as an episode ends is arbitrary, so draw no arrow for it.
    continues = effective.expect(acts.astype(float)).reshape(pomdp.num_actions, -1, states, 1) > 0
    updates = np.where(continues, agent.memory.updates, np.eye(states))
    policy = agent.policy.reshape(-1, states, pomdp.num_actions)
    probabilities = np.einsum("oma,aomn->moan", policy, updates)
    flows = probabilities * visits.T[..., None, None]
    common = (flows > 0.002 * flows.sum()) & (probabilities > 0.1)
    found = []
    for state in range(states):
        commonest = np.argsort(-flows[state][common[state]], kind="stable")[:_RULES_PER_STATE]
        found += [
            {
                "state": state,
                "observation": pomdp.observation_names[observation],
                "action": pomdp.action_names[action],
                "next_state": int(following),
                "chance": round(float(probabilities[state, observation, action, following]), 3),
            }
            for observation, action, following in np.argwhere(common[state])[np.sort(commonest)]
        ]
    return found


def settings_of(cell: MemorySearch) -> MemorySettings:
    """The protocol's settings, with the cell's own where it has them."""
    settings = MemorySettings.paper() if cell.protocol == "paper" else MemorySettings()
    tasks_own = task(cell.env, cell.discount).defaults_for("memory", cell.protocol)
    settings = replace(settings, **tasks_own)
    given = {name: getattr(cell, name) for name in _FROM_THE_PROTOCOL}
    given = {name: value for name, value in given.items() if value is not None}
    low, high = settings.discount_range
    discounts = given.pop("min_discount", low), given.pop("max_discount", high)
    lambdas = given.pop("lambdas", settings.norm.lambdas)
    norm = Norm(lambdas=lambdas, action_values=cell.action_values)
    return replace(settings, norm=norm, polish=cell.polish, discount_range=discounts, **given)
