"""`compare` on a task that is only stepped: `run --assess`, and the Markov test of each memory."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from vemodels._support.progress import Progress
from vemodels.environments.catalog import canonical
from vemodels.environments.collection import collect
from vemodels.environments.task import Task
from vemodels.errors import InputError
from vemodels.experiments.commands.compare.settings import Compare
from vemodels.experiments.commands.run.settings import Run
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.results import findings
from vemodels.experiments.stages import memories
from vemodels.experiments.stages.models import own_defaults
from vemodels.experiments.stages.shared_sources import with_hidden
from vemodels.experiments.sweeps.sharing import shared, task
from vemodels.markov.test import MarkovTest, markov_test
from vemodels.policies import UniformPolicy

_SHARED_WITH_RUN = {each.name for each in fields(Compare)} & {each.name for each in fields(Run)}
_SHARED_WITH_RUN -= {"reward_weight"}  # In `compare` this weight belongs to the GVD.
_DEFAULTS = {
    f.name: f.default for f in fields(Compare) if f.name not in {*_SHARED_WITH_RUN, "stepped"}
}
UNUSED = set(_DEFAULTS)
_TESTED_STEPS = 10_000


def default_axes(given: Mapping[str, Any], opened: Task) -> Mapping[str, Any]:
    axes: dict[str, Any]
    axes = {"stepped": True, "transitions": 20_000, "seeds": 3, "loss": None, "basis": None}
    axes |= {"memory": ["none", "frames,count=2"], "rank": "full"}
    if opened.spaces.has_images:
        axes |= {"memory": "none", "model": "latent"}
    if own_defaults(given) or opened.spaces.has_images:
        axes |= {"rank": None, "random_hold": 1}
    return axes


def resolve(cell: Compare) -> Compare:
    if cell.clusters or cell.show_rewards:
        raise InputError("--clusters and --show-rewards need the task's table. Leave them out.")
    run = _as_run(cell).resolve()
    settled: dict[str, Any] = _DEFAULTS | {name: getattr(run, name) for name in _SHARED_WITH_RUN}
    return replace(cell, **settled).with_defaults(memory=memories.NONE)


def measure(cell: Compare, progress: Progress) -> Outcome:
    outcome = _as_run(cell).resolve().measure(progress)
    seen = with_hidden(task(cell.env, cell.discount), cell.hide)
    if seen.spaces.has_images:  # The Markov test takes vectors, so the encoder's gains stand.
        return outcome._replace(details={})
    found = findings.columns_of(_test_memory(seen, cell.memory, cell.seed))
    gains = {name: found[name] for name in outcome.measures if "_gain" in name}
    return outcome._replace(measures={**outcome.measures, **gains}, details={})


def _as_run(cell: Compare) -> Run:
    given = {name: getattr(cell, name) for name in _SHARED_WITH_RUN}
    is_bare = memories.memory_named(cell.memory) is None
    # Without a wrapper, `run` would see the states of a table.
    has_table = task(canonical(cell.env), cell.discount).mdp
    if is_bare:
        given["memory"] = memories.NONE if has_table else None
    return Run(**given, assess=True)


@shared(8)
def _test_memory(seen: Task, memory: str | None, seed: int) -> MarkovTest:
    # With no policy, a POMDP's episodes would be cut at random, and seldom show a long memory.
    data = collect(seen, _TESTED_STEPS, seed=seed, policy=UniformPolicy(spaces=seen.spaces))
    return markov_test(data, memories.memory_named(memory), by_depth=False, seed=seed)
