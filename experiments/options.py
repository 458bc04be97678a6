"""The flags that several commands have, each declared once. Every call gives a new field."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Literal

from vemodels.errors import check_count
from vemodels.experiments import settings
from vemodels.experiments.catalog import LOSSES, PLANNERS
from vemodels.experiments.settings import Experiment, axis, count, option, positive, switch

_FORMATS = "a CSV, Parquet, Feather, .npz or D4RL file, or a Minari folder"
LOG_HELP, OR_A_LOG = f"A log of transitions: {_FORMATS}.", f"Or give a log: {_FORMATS}."
MEMORY_HELP = (
    "The memory to add to the observation: none, last-action, frames,count=N[,actions=False], a "
    "file that `vemodels memory` saved, or your own."
)
OR_GRU = "Or gru[,auxiliary=sf|gvd], which is learned with --model latent (its default) or none."
LOSS_HELP = f"The model's loss: {', '.join(LOSSES)}, or your own."
PLANNER_HELP = f"The planner: {', '.join(PLANNERS)}, or your own."

json = partial(switch, "Print only the rows, as a JSON list.")
code = partial(option, "The Python file that defines and registers your own model's class.")
baseline = partial(
    option, "The loss (or model, objective or method) that paired differences subtract."
)
seed = partial(count, "The random seed.", default=0, least=0)
first_seed = partial(count, "The first random seed.", default=0, least=0)
seeds = partial(option, check=lambda name, n: settings.check_grid_size(check_count(name, n)))
protocol = partial(
    option, "Which defaults to use: fast suits a CPU, and paper follows the paper.", default="fast"
)

# The task.
hide = partial(count, "The observation's coordinates to hide, counted from 0.", least=0)
show_rewards = partial(switch, "Add each reward to the next observation. This changes the task.")
random_hold = partial(
    count,
    "The number of steps to repeat each random action, in a task with vector observations. With "
    "--model latent, the default is 1.",
)

# The model.
MODEL_HELP = (
    "The kind of model: neural predicts observations, latent predicts rewards and values from a "
    "latent state, and none is a model-free control for latent. Or give your own as "
    "file.py:object."
)
NEURAL_BY_DEFAULT = " The default is neural, or a table if the states are finite."
model = partial(option, MODEL_HELP + NEURAL_BY_DEFAULT)
basis_size = partial(
    count, "The size of the VE loss's basis: its value functions, clusters or network width."
)
batch_size = partial(
    count,
    "The model's minibatch size. With 0, a tabular model trains on all the data at once.",
    least=0,
)
learning_rate = partial(positive, "The model's learning rate.")
max_steps = partial(count, "The maximum number of updates in each fit of the model.")
tolerance = partial(
    positive, "The relative fall in a tabular model's loss below which its training has stalled."
)
model_width = partial(count, "The number of units in each hidden layer of the model.")
members = partial(count, "The number of networks in a neural model's ensemble.")
unmix = partial(
    option,
    "Fit a neural model to the data's slow features, which can separate the task from distractors "
    "that are mixed into its coordinates.",
)

# The planner.
episodes = partial(
    count,
    "The number of evaluation episodes, in a task with vector observations. The default is 100.",
)
max_episode_steps = partial(
    count,
    "A cap on the steps of each episode that scores a policy. The default is 10,000 in a task "
    "with no time limit. The column cut_share gives the share of episodes that it cut.",
)
hold = partial(count, "The number of steps for which dqn, fvi or search repeats an action.")
wariness = partial(
    option,
    "The uncertainty penalty of the planners fvi and search: how many of an ensemble's standard "
    "deviations they subtract from a predicted return.",
)
dqn_steps = partial(count, "The number of environment steps for which DQN trains.")
lstd_iterations = partial(count, "The number of LSTD's policy iterations.")
lstd_samples = partial(
    count,
    "The number of next states that LSTD samples for each policy. With 0, it uses expectations.",
    least=0,
)


@dataclass(frozen=True, kw_only=True)
class LogFlags:
    """The flags of every command that reads a log. `stages.logs` acts on them."""

    columns: tuple[str, ...] = option(
        "The log's column names, each as ROLE=NAME, such as state=stock,backlog reward=profit. The "
        "roles are state, action, reward, next_state, terminated, truncated, done, continues, "
        "propensity, action_mask, next_action_mask, episode and step.",
        default=(),
    )
    states: Literal["labels", "vectors"] | None = option(
        "Whether the log's states are labels or vectors. By default their columns decide."
    )
    decimal: Literal["point", "comma"] | None = option(
        "The log's decimal mark, for numbers such as 1,234 that are ambiguous."
    )
    actions: Literal["discrete", "continuous"] | None = option(
        "The kind of the log's numeric actions. By default, fractions are continuous."
    )
    one_step: bool = switch("Treat each row of the log as a whole episode, as in a bandit.")
    episode_length: int | None = count(
        "The number of steps after which the log's episodes terminate. The state then includes the "
        "step count, and the discount may be 1."
    )
    lagged: tuple[Literal["action", "reward", "done"], ...] = option(
        "The columns that the log records one row late, such as a reward for the step before.",
        default=(),
    )
    spellings: Literal["merge", "keep"] | None = option(
        "Whether to merge labels that differ only as New and new do, or as 1 and 1.0."
    )
    ends: Literal["terminated", "time-limit"] | None = option(
        "Why the log's episodes end, if no column says. With time-limit, the longest were cut "
        "short and the others terminated."
    )
    as_written: bool = switch("Keep the usual reading of a log that shows signs of another.")
    after_action: tuple[str, ...] = option(
        "Left-out columns that were recorded after the action, and so cannot have driven it.",
        default=(),
    )


@dataclass(frozen=True, kw_only=True)
class LogOrTask(LogFlags, Experiment):
    """An experiment that takes a log in place of a task. Its `unused` lists what a log ignores."""

    env: str = settings.positional(f"{settings.ENV_HELP} {OR_A_LOG}", axis=True)

    def all_but(self, *names: str) -> set[str]:
        """Every setting except `names`, `env`, the seed and the log's flags."""
        return vars(self).keys() - {"env", "seed", *(f.name for f in fields(LogFlags)), *names}


@dataclass(frozen=True, kw_only=True)
class MemoryInTask(Experiment):
    """An experiment that acts in a task, and may keep a memory. `stages.tasks` applies it."""

    memory: str | None = axis(
        f"{MEMORY_HELP} {OR_GRU} With a memory, a task's exact table is not used."
    )
    hide: tuple[int, ...] | None = hide()
