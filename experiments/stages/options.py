"""The settings that several commands have, each declared once. Every call gives a new field."""

from dataclasses import MISSING, field
from functools import partial
from typing import Any

from vemodels.experiments.experiment import count, option, positive


def positional(help: str, default: Any = MISSING) -> Any:
    return field(default=default, kw_only=False, metadata={"help": help})


json = partial(option, False, "Print only the rows, as a JSON list.")
code = partial(option, None, "The Python file that defines and registers your own model's class.")
seed = partial(count, "The random seed.", default=0, least=0)
first_seed = partial(count, "The first random seed.", default=0, least=0)
protocol = partial(
    option, "fast", "Which defaults to use: fast suits a CPU, and paper follows the paper."
)

# The task.
hide = partial(count, "The observation's coordinates to hide, counted from 0.", least=0)
show_rewards = partial(
    option, False, "Add each reward to the next observation. This changes the task."
)
random_hold = partial(
    count,
    "The number of steps to repeat each random action, in a task with vector observations. With "
    "--model latent, the default is 1.",
)

# The model.
MODEL_HELP = (
    "The kind of model: neural predicts observations, latent predicts rewards and values from a "
    "latent state, and none is a model-free control for latent. Or give your own as "
    "file.py:object. The default is neural, or a tabular model if the states are finite."
)
model = partial(option, None, MODEL_HELP)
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
    None,
    "Fit a neural model to the data's slow features, which can separate the task from distractors "
    "that are mixed into its coordinates.",
)

# The planner.
episodes = partial(
    count,
    "The number of evaluation episodes, in a task with vector observations. The default is 100.",
)
hold = partial(count, "The number of steps for which dqn, fvi or search repeats an action.")
wariness = partial(
    option,
    None,
    "How many of an ensemble's standard deviations the planners fvi and search subtract from a "
    "predicted return.",
)
dqn_steps = partial(count, "The number of environment steps for which DQN trains.")
lstd_iterations = partial(count, "The number of LSTD's policy iterations.")
lstd_samples = partial(
    count,
    "The number of next states that LSTD samples for each policy. With 0, it uses expectations.",
    least=0,
)
