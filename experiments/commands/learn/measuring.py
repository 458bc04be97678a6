"""One cell of `learn`. The episodes that score a policy never reach the model."""

from dataclasses import replace

from vemodels._support.progress import Progress
from vemodels.environments.collecting.evaluation import evaluate
from vemodels.environments.collecting.walks import MAX_STEPS
from vemodels.errors import InputError
from vemodels.experiments.commands.learn.learners import learner_for
from vemodels.experiments.commands.learn.loop import rounds
from vemodels.experiments.commands.learn.settings import Learn
from vemodels.experiments.experiment import Outcome
from vemodels.experiments.stages.scores import score
from vemodels.policies.exploring import ExploringPolicy
from vemodels.policies.uniform import UniformPolicy


def resolve(cell: Learn) -> Learn:
    task = cell.task()
    cell = learner_for(task).resolve(cell, task)
    steps = cell.steps or 0
    if steps > MAX_STEPS:
        raise InputError(f"{steps:,} steps is past the limit of {MAX_STEPS:,}.")
    return replace(cell, rounds=min(cell.rounds, steps))


def measure(cell: Learn, progress: Progress) -> Outcome:
    task = cell.task()
    steps: list[int] = []
    returns = []
    for latest in rounds(cell, task):
        progress(len(latest.data), cell.steps or 0)
        if cell.curve_episodes and len(latest.data) != cell.steps:
            # In this form it shares the compiled code of the policy that collects.
            greedy = ExploringPolicy.of(latest.agent, 0.0)
            seed = cell.seed * cell.rounds + len(steps)
            returns.append(evaluate(task, greedy, cell.curve_episodes, seed=seed).mean_return)
            steps.append(len(latest.data))
    played = score(task, latest.agent, seed=cell.seed, progress=progress)
    uniform = evaluate(task, UniformPolicy(spaces=task.spaces), seed=cell.seed, progress=progress)
    measures = {
        "steps": len(latest.data),
        "value": played.mean_return,
        "uniform_value": uniform.mean_return,
        "discounted_value": played.discounted_value,
    }
    curve = {"steps": [*steps, cell.steps], "returns": [*returns, played.mean_return]}
    return Outcome(measures, curve, latest.agent, latest.model)
