"""`--memory`: finding a memory by its name, and adding it to a log, a policy or a model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import vemodels
from vemodels import memories
from vemodels._support import registry
from vemodels.errors import InputError, unknown
from vemodels.experiments.catalog import MEMORIES, NO_MEMORY


def canonical(name: str) -> str:
    """The standard spelling of a memory's name. An unknown name is refused."""
    name = registry.respelled(name, [NO_MEMORY, *MEMORIES]) or name
    named(name)
    return name


def named(name: str | None) -> Any:
    """A `CandidateMemory` or a `Memory`; None for the observation alone."""
    if name is None or registry.respelled(name, [NO_MEMORY]) == NO_MEMORY:
        return None
    if usual := registry.respelled(name, MEMORIES):
        found = registry.load_named(usual, MEMORIES)
    elif registry.is_users(name):
        found = registry.load(name)
    elif not Path(name).is_file():
        also = f"give a saved memory's file, or {registry.HINT}"
        raise unknown("memory", name, [NO_MEMORY, *MEMORIES], also=also)
    elif not isinstance(found := vemodels.load(name), vemodels.Memory):
        raise InputError(f"{name} holds a model or a policy. Give what `memory LOG --save` wrote.")
    return registry.call(found, {}) if callable(found) else found


def add_to_log(
    data: vemodels.Transitions, name: str | None, seed: int, *, is_saved: bool
) -> tuple[vemodels.Transitions, memories.Recall | None]:
    """The log with the memory, and the memory's wrapper. `is_saved` refuses one that cannot be."""
    if (memory := named(name)) is None:
        return data, None
    data, recall = memories.remember(data, memory, seed=seed)
    if is_saved:
        recall.check_storable()
    return data, recall


def wrap_policy(policy: Any, recall: memories.Recall | None) -> Any:
    return recall.attach(policy) if recall and policy else policy


def wrap_model(model: Any, recall: memories.Recall | None) -> Any:
    if recall is None or model is None:
        return model
    from vemodels.memories.recall import ModelWithMemory  # It loads JAX.

    return ModelWithMemory(recall, model)
