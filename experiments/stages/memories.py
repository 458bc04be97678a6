"""`--memory`, for every command that takes it: its name, and what it does to a log or a task."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from vemodels._support import registry
from vemodels.errors import InputError, unknown
from vemodels.experiments.catalog import MEMORIES

if TYPE_CHECKING:
    from vemodels.data.transitions import Transitions
    from vemodels.memories.recall import Recall

NONE = "none"
MEMORY_HELP = (
    "The memory to add to the observation: none, last-action, frames,count=N[,actions=False], a "
    "file that `vemodels memory` saved, or your own."
)


def canonical(name: str) -> str:
    """The standard spelling of a memory's name. An unknown name is refused."""
    name = registry.respelled(name, [NONE, *MEMORIES]) or name
    memory_named(name)
    return name


def memory_named(name: str | None) -> Any:
    """A `CandidateMemory` or a `Memory`; None for the observation alone."""
    if name is None or registry.respelled(name, [NONE]) == NONE:
        return None
    if usual := registry.respelled(name, MEMORIES):
        found = registry.load_named(usual, MEMORIES)
    elif registry.is_users(name):
        found = registry.load(name)
    elif Path(name).is_file():
        return _saved(name)
    else:
        also = f"give a saved memory's file, or {registry.HINT}"
        raise unknown("memory", name, [NONE, *MEMORIES], also=also)
    return registry.call(found, {}) if callable(found) else found


def remembered_log(
    data: Transitions, name: str | None, seed: int, *, is_saved: bool
) -> tuple[Transitions, Recall | None]:
    """Add the memory to a log. With `is_saved`, refuse early a memory that cannot be saved."""
    if (memory := memory_named(name)) is None:
        return data, None
    from vemodels.memories.recall import remember

    data, recall = remember(data, memory, seed=seed)
    if is_saved:
        recall.check_storable()
    return data, recall


def on_raw_observations(policy: Any, recall: Recall | None) -> Any:
    return recall.attach(policy) if recall and policy else policy


def with_its_memory(model: Any, recall: Recall | None) -> Any:
    if recall is None or model is None:
        return model
    from vemodels.memories.recall import ModelWithMemory

    return ModelWithMemory(recall, model)


def _saved(path: str) -> Any:
    from vemodels.storage.archive import load
    from vemodels.tabular.pomdp import Memory

    if not isinstance(found := load(path), Memory):
        raise InputError(f"{path} holds a model or a policy. Give what `memory LOG --save` wrote.")
    return found
