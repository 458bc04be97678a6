"""`vemodels learn` as a Python function."""

from collections.abc import Callable
from os import PathLike
from typing import Any

from vemodels._support.progress import silent
from vemodels.errors import InputError
from vemodels.experiments.commands.learn import Learn
from vemodels.experiments.sweeps.cell import forget_shared, opened
from vemodels.experiments.sweeps.grid import expand
from vemodels.planners import Round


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
    forget_shared()
    with opened:
        cell, *others = expand(Learn, {"env": env, "steps": steps, "seed": seed, **settings})
        if others:
            raise InputError('learn takes one value of each setting. For more, use sweep("learn").')
        return cell.learn(after_round, checkpoint, silent)
