"""Tasks by name: built in, from a file, or the user's own."""

import inspect
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import gymnasium

from vemodels._support import registry
from vemodels.environments.gym.spaces import from_factory
from vemodels.environments.task import Task, as_task, open_task
from vemodels.errors import InputError, check_type, unknown

_PACKAGE = "vemodels.environments"

TASKS = {
    "catch": "tasks.catch:Catch",
    "four-rooms": "tasks.grid_world:FourRooms",
    "cart-pole": "tasks.cart_pole:CartPole",
    "t-maze": "tasks.small_pomdps:TMaze",
    "parity-check": "tasks.small_pomdps:ParityCheck",
    "cheese": "tasks.small_pomdps:Cheese",
    "4x3": "tasks.small_pomdps:FourByThree",
    "network": "tasks.small_pomdps:Network",
    "shuttle": "tasks.small_pomdps:Shuttle",
    "paint": "tasks.small_pomdps:Paint",
    "tiger": "tasks.small_pomdps:Tiger",
    "rock-sample": "tasks.rock_sample:RockSample",
    "small-maze": "tasks.mazes:SmallMaze",
    "medium-maze": "tasks.mazes:MediumMaze",
    "large-maze": "tasks.mazes:LargeMaze",
    "walker": "wrappers.hidden_coordinates:VelocityWalker",
    "inventory": "tasks.applied:Inventory",
    "docking": "tasks.applied:Docking",
    "door": "tasks.applied:Door",
    "reactor": "tasks.applied:Reactor",
    "autoscaler": "tasks.applied:Autoscaler",
    "sorter": "tasks.applied:Sorter",
}
_READERS = {
    ".pomdp": "readers.cassandra.reader:read_pomdp",
    ".mdp": "readers.cassandra.reader:read_pomdp",
    ".map": "tasks.grid_world:read_map",
}


def register_with_gymnasium() -> None:
    """Offer each built-in task to `gymnasium.make`, as in "vemodels/FourRooms-v0"."""
    for home in TASKS.values():
        name = f"vemodels/{home.partition(':')[2]}-v0"
        if name not in gymnasium.registry:
            gymnasium.register(name, entry_point=f"{_PACKAGE}.{home}")


def canonical(name: str) -> str:
    """A built-in task's name in its usual spelling, and any other as it is."""
    return registry.respelled(name, TASKS) or name


def is_task_name(name: str) -> bool:
    """Whether `build` would treat `name` as a task, whether or not that task exists."""
    is_file = Path(registry.path_and_keywords(name)[0]).suffix.lower() in (*_READERS, ".py")
    is_named = registry.respelled(name, TASKS) or registry.is_users(name)
    return bool(is_file or is_named or name.lower().startswith("gym:"))


def load(name: str, discount: float | None = None) -> Any:
    """Load a task by its name, in the form that `as_task` returns.

    `name` is a built-in task; `gym:ID`; the path of a .POMDP, .MDP or .map file; or `module:object`
    or `file.py:object` for what `as_task` takes, or a function that returns it. Arguments may
    follow, as in `t-maze,corridor=10`. Any task with vector observations also takes the arguments
    of `with_distractors`. A `discount` replaces the task's own.

    Examples:
        >>> from vemodels.environments import load
        >>> load("four-rooms", discount=0.9).mdp
        MDP(states=68, actions=4, discount=0.9)
    """
    check_type("name", name, str | PathLike, "a task's name or a path")
    return as_task(build(fspath(name), discount), discount)


def build(name: str, discount: float | None = None, opened: ExitStack | None = None) -> Any:
    """The object that `name` stands for, unconverted. Only a file's reader uses `discount`.

    `opened` will close an environment that is made here, and never one that the user made.
    """
    plain, keys = registry.without_keywords(name)
    if "distractors" in keys and not _has_its_own_distractors(plain):
        return from_factory(partial(_distracted, plain, keys, discount), opened)
    return from_factory(_find(name, discount), opened)


def _find(name: str, discount: float | None = None) -> Any:
    """A task, or the function that makes it."""
    path, keywords = registry.path_and_keywords(name)
    suffix = Path(path).suffix.lower()
    if name.lower().startswith("gym:"):
        return partial(_make, name[len("gym:") :])
    if registry.is_users(name):
        return registry.load(name)
    if usual := registry.respelled(name, TASKS):
        return registry.load_named(usual, {key: f"{_PACKAGE}.{TASKS[key]}" for key in TASKS})
    if suffix in _READERS:
        reader = registry.load(f"{_PACKAGE}.{_READERS[suffix]}{keywords}")
        return partial(reader, path, discount=discount)
    if suffix == ".py":
        raise InputError(f"Name the task within its file, as in {name}:object.")
    others = f"give gym:ID, a .POMDP, .MDP or .map file, or {registry.HINT}"
    raise unknown("task", name, TASKS, also=others)


def open_named(name: str, discount: float | None = None, opened: ExitStack | None = None) -> Task:
    """The task that `name` stands for. Gymnasium can make its own any number of times."""
    task = open_task(build(name, discount, opened), discount)
    is_quiet = name.lower().startswith("gym:") and task.env.render_mode is None  # It has no window.
    return replace(task, remake=partial(build, name)) if is_quiet and task.is_safe_to_copy else task


def _has_its_own_distractors(name: str) -> bool:
    """Whether the task's own constructor has an argument called `distractors`."""
    maker = _find(name)
    if name.lower().startswith("gym:"):
        with maker() as env:
            maker = type(env.unwrapped)
    return callable(maker) and "distractors" in inspect.signature(maker).parameters


def _distracted(name: str, keys: dict[str, Any], discount: float | None) -> Any:
    from vemodels.environments.wrappers.distractors import KEYS, with_distractors

    own = "".join(f",{key}={value!r}" for key, value in keys.items() if key not in KEYS)
    task = build(name + own, discount)
    return with_distractors(task, **{key: keys[key] for key in KEYS if key in keys})


def _make(name: str) -> gymnasium.Env:
    """The environment of `ID` or `ID,key=value,...`."""
    env_id, keywords = registry.without_keywords(name)
    spelled = {known.lower(): known for known in gymnasium.registry}.get(env_id.lower(), env_id)
    try:
        if ":" in env_id:  # MODULE:ID, where the module registers the task.
            registry.import_users(env_id.partition(":")[0])
        return gymnasium.make(spelled, **keywords)
    except (gymnasium.error.Error, ImportError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"Gymnasium cannot make {name}: {error}") from error
