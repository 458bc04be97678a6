"""One cell of `learn`. The episodes that score a policy never reach the model."""

import time
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from vemodels._support.progress import Progress, silent
from vemodels.environments.collection import MAX_STEPS
from vemodels.environments.evaluation import evaluate
from vemodels.environments.readers.logs.writer import write_log
from vemodels.errors import InputError
from vemodels.experiments.commands.learn import tables
from vemodels.experiments.commands.learn.settings import Learn
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.stages import models, parts
from vemodels.experiments.stages.scores import score
from vemodels.experiments.stages.shared_sources import read
from vemodels.experiments.sweeps import sharing
from vemodels.experiments.sweeps.grid import expand
from vemodels.models.schedule import round_ends
from vemodels.planners.online.loop import Round, learn_online
from vemodels.policies import UniformPolicy


def learn(
    env: Any,
    steps: int | None = None,
    *,
    seed: int = 0,
    after_round: Callable[[Round], object] = lambda _: None,
    checkpoint: str | PathLike[str] | None = None,
    **settings: Any,
) -> Round:
    """Learn online, as `vemodels learn` does for one seed.

    It calls `learn_online` with the model, loss and planner that the settings name. If an exception
    stops it, the exception's attribute `data` holds the steps taken so far.

    Args:
        env: a task's name, or anything that `as_task` takes.
        steps: the total number of real environment steps.
        seed: the random seed of the task, the model and the planner.
        after_round: a function that is called with each `Round`, for example to save its policy.
        checkpoint: a file in which to store the steps and the latest fit, and to resume from.
        settings: one value for any other option of the command, such as `model="latent"` or
            `rank=8`. A model, loss, basis, planner or `data` may be a Python object.

    Returns:
        The last round. Pass its `agent` to `evaluate` or `save`.

    Examples:
        >>> import gymnasium
        >>> from vemodels.environments import evaluate
        >>> from vemodels.experiments import learn
        >>> env = gymnasium.make("FrozenLake-v1", is_slippery=False)
        >>> last = learn(env, 1500, rounds=2)
        >>> len(last.data), evaluate(env, last.agent, 5).mean_return
        (1500, 1.0)
    """
    sharing.forget()
    cell, *others = expand(Learn, {"env": env, "steps": steps, "seed": seed, **settings})
    if others or not isinstance(cell, Learn):
        raise InputError('learn takes one value for each setting. For a grid, use sweep("learn").')
    return _learn(cell, after_round, checkpoint, silent)


def resolve(cell: Learn) -> Learn:
    task = cell.task()
    if task.spaces.vectors:
        cell = models.with_planner(models.with_model(cell, task), task)
        cell = cell.with_defaults(steps=5000 if cell.model == "neural" else 10_000)
    else:
        cell = tables.resolve(cell, task)
    steps = cell.steps or 0
    if steps > MAX_STEPS:
        raise InputError(f"{steps:,} steps is past the limit of {MAX_STEPS:,}.")
    return replace(cell, rounds=min(cell.rounds, steps))


def measure(cell: Learn, progress: Progress, checkpoint: Path | None) -> Outcome:
    task, began = cell.task(), time.process_time()
    try:
        last = _learn(cell, lambda _: None, checkpoint, progress)
    except Exception as error:
        error.__notes__ = []
        if checkpoint and (data := getattr(error, "data", None)):
            write_log(data, log := checkpoint.parent.parent / f"steps-{checkpoint.stem}.npz")
            error.add_note(
                f"The steps so far are in {log}. Run the same command to continue from them. If "
                "you change the task, pass that file as --data."
            )
        raise
    seconds = time.process_time() - began
    played = score(task, last.agent, cell.episodes, seed=cell.seed, progress=progress)
    floor = UniformPolicy(spaces=task.spaces)
    measures = {
        "steps": last.steps,
        "value": played.mean_return,
        "uniform_value": evaluate(task, floor, cell.episodes, seed=cell.seed).mean_return,
        "discounted_value": played.discounted_value,
        "cpu_seconds": round(seconds, 2),
    }
    # Earlier policies are scored only now, so that scoring never interrupts an episode.
    earlier = last.agents[:-1] if cell.curve_episodes else ()
    returns = [
        evaluate(task, agent, cell.curve_episodes, seed=cell.seed * cell.rounds + index).mean_return
        for index, agent in enumerate(earlier)
    ]
    steps = [*round_ends(last.steps, cell.rounds)[: len(returns)], last.steps]
    curve = {"steps": steps, "returns": [*returns, played.mean_return]}
    return Outcome(measures, curve, last.agent, last.model, last.data)


def _learn(
    cell: Learn, after_round: Callable[[Round], object], checkpoint: Any, progress: Progress
) -> Round:
    task, data = cell.task(), read(cell.data, cell.log_flags())[0] if cell.data else None
    if task.spaces.vectors:
        learner = models.ModelRecipe.of(cell, task)
        model, loss = learner.blank_model(), learner.built_loss(cell.seed)
        planner = parts.choose("planner", cell, models.kind_of(cell), task).found
    else:
        model = tables.TabularLearner(cell, None if task.build_pomdp else task.coordinates)
        loss, planner = None, model.plan
    return learn_online(
        task,
        model,
        loss,
        planner,
        cell.steps or 0,
        seed=cell.seed,
        rounds=cell.rounds,
        exploration=cell.exploration,
        data=data,
        checkpoint=checkpoint,
        after_round=after_round,
        progress=progress,
    )
