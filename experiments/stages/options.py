"""The settings that several commands have, each declared once. Every call gives a new field."""

from dataclasses import MISSING, field
from functools import partial
from typing import Any

from vemodels.errors import check_count, check_discount, check_positive
from vemodels.experiments.experiment import at_least_zero, option


def positional(help: str, default: Any = MISSING) -> Any:
    return field(default=default, kw_only=False, metadata={"help": help})


def discount(default: float | None, help: str) -> Any:
    return option(default, help, check=lambda _, value: check_discount(value))


json = partial(option, False, "Print the rows as a JSON list, and nothing else, on stdout.")
code = partial(option, None, "The Python file that defines and registers your own model's class.")
seed = partial(option, 0, "The seed.", check=at_least_zero)
first_seed = partial(option, 0, "The first seed.", check=at_least_zero)
protocol = partial(
    option, "fast", "The source of the defaults: ours, which suit a CPU, or the paper's own."
)

# The task.
hide = partial(option, None, "Coordinates of the observation to hide, from 0.", check=at_least_zero)
show_rewards = partial(
    option, False, "Show each reward in the next observation, which makes another task."
)
random_hold = partial(
    option,
    None,
    "With vectors, the steps for which each random action is held. With latent it is 1.",
    check=check_count,
)

# The model.
MODEL_HELP = (
    "neural predicts observations, latent predicts rewards and values from a latent state, and "
    "none is latent's learner with no model. Or give your own as file.py:object. By default "
    "neural, and a table where there are finitely many states."
)
model = partial(option, None, MODEL_HELP)
basis_size = partial(
    option, None, "Value functions, clusters, or the networks' width.", check=check_count
)
batch_size = partial(
    option, None, "The model's minibatch; 0 trains a table on all the data.", check=at_least_zero
)
learning_rate = partial(option, None, "The model's learning rate.", check=check_positive)
max_steps = partial(option, None, "The most updates in a fit of the model.", check=check_count)
tolerance = partial(
    option,
    None,
    "A table's loss stalls when it falls by less than this share.",
    check=check_positive,
)
model_width = partial(option, None, "The units of each hidden layer.", check=check_count)
members = partial(option, None, "The size of a neural model's ensemble.", check=check_count)
unmix = partial(
    option, None, "A neural model works in the data's slow features, for mixed coordinates."
)

# The planner.
episodes = partial(
    option,
    None,
    "With vectors, the episodes that score a policy. By default 100.",
    check=check_count,
)
hold = partial(
    option, None, "The steps for which dqn, fvi or search holds an action.", check=check_count
)
wariness = partial(
    option, None, "fvi and search take this many of an ensemble's standard deviations off a return."
)
dqn_steps = partial(option, None, "DQN's environment steps.", check=check_count)
lstd_iterations = partial(option, None, "LSTD's policy improvements.", check=check_count)
lstd_samples = partial(
    option,
    None,
    "LSTD's sampled next states for a policy; 0 uses expected next features.",
    check=at_least_zero,
)
