"""RockSample (Smith and Simmons, 2004), in the form that the POBAX benchmark gives it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vemodels._support.seeds import stream
from vemodels.environments.dynamics import Dynamics, DynamicsEnv, Stepped
from vemodels.errors import InputError, check_count

HALF_EFFICIENCY_DISTANCE = 20
PAYMENT = 10.0
NORTH, EAST, SOUTH, WEST, SAMPLE, FIRST_CHECK = range(6)
MAX_SIZE = 300
_PPO = {"entropy_weight": 0.2, "first_lambda": 0.7}


class Rover(NamedTuple):
    row: jax.Array
    column: jax.Array
    good: jax.Array  # Which rocks pay for being sampled, [k].
    readings: jax.Array  # ±1 for the rock that has just been checked, and 0 for the others, [k].


@dataclass(frozen=True)
class _Field:
    size: int
    rows: tuple[int, ...]
    columns: tuple[int, ...]

    def reset(self, key: jax.Array) -> Rover:
        draws = jax.random.uniform(key, (2 + len(self.rows),))
        row, column = (draws[:2] * np.array([self.size, self.size - 1])).astype(jnp.int32)
        return Rover(row, column, draws[2:] < 0.5, jnp.zeros(len(self.rows)))

    def step(self, key: jax.Array, rover: Rover, action: jax.Array) -> Stepped:
        down, across = np.array(self.rows) - rover.row, np.array(self.columns) - rover.column
        squares = down**2 + across**2
        sampled = (action == SAMPLE) & (squares == 0)
        checked = action == FIRST_CHECK + np.arange(len(self.rows))
        accuracy = (1 + jnp.exp2(-jnp.sqrt(squares) / HALF_EFFICIENCY_DISTANCE)) / 2
        looks_good = rover.good == (jax.random.uniform(key) < accuracy)
        row = jnp.clip(rover.row + (action == SOUTH) - (action == NORTH), 0, self.size - 1)
        column = jnp.clip(rover.column + (action == EAST) - (action == WEST), 0, self.size - 1)
        has_left = column == self.size - 1
        reward = PAYMENT * (has_left + (sampled * _signs(rover.good)).sum())
        moved = Rover(row, column, rover.good & ~sampled, checked * _signs(looks_good))
        return moved, reward, has_left

    def observe(self, rover: Rover) -> jax.Array:
        place = jax.nn.one_hot(rover.row, self.size), jax.nn.one_hot(rover.column, self.size)
        return jnp.concatenate([*place, rover.readings])

    def reveal(self, rover: Rover) -> jax.Array:
        return self.observe(rover._replace(readings=_signs(rover.good)))


@lru_cache(16)  # Equal tasks then have equal dynamics, which compile once.
def _dynamics(size: int, rows: tuple[int, ...], columns: tuple[int, ...]) -> Dynamics:
    field = _Field(size, rows, columns)
    return Dynamics(
        reset=field.reset,
        step=field.step,
        observe=field.observe,
        reveal=field.reveal,
        num_actions=FIRST_CHECK + len(rows),
        step_limit=1000,
        discount=0.99,
    )


def _signs(flags: jax.Array) -> jax.Array:
    return 2 * flags.astype(float) - 1


class RockSample(DynamicsEnv):
    """A rover on a square field collects the good rocks, which it can tell only by a noisy sensor.

    The actions are north, east, south, west, sample, and a check of each rock. The rover sees its
    one-hot row and column, and ±1 for the rock just checked, which is right with probability
    (1 + 2^(−distance/20))/2. Sampling a good rock pays 10 and spoils it, a bad one pays −10, and
    bare ground nothing. Reaching the last column pays 10 and ends the episode. Each episode draws
    the rocks good or bad by fair coins, and a start off the last column. The limit is 1,000 steps.

    The field has `size` cells along each side. The seed `layout` puts the `rocks` on distinct cells
    off the last column, and `places` holds their rows and columns, [rocks, 2].
    """

    _command_defaults: ClassVar = {
        ("ppo", "fast"): {"steps": 2_000_000, "hidden": 64, "copies": 32, **_PPO},
        ("ppo", "paper"): {"steps": 5_000_000, "hidden": 256, "copies": 8, **_PPO},
    }

    def __init__(self, size: int = 11, rocks: int = 11, *, layout: int = 0) -> None:
        cells = check_count("size", size, least=2) * (size - 1)
        if size > MAX_SIZE or check_count("rocks", rocks) > min(cells, MAX_SIZE):
            raise InputError(
                f"RockSample({size}, {rocks}) is too large: size and rocks may be at most "
                f"{MAX_SIZE}, and the rocks must fit on the {cells} cells off the last column."
            )
        chosen = stream(layout, "rocks").choice(cells, rocks, replace=False)
        self.places = np.stack(np.divmod(chosen, size - 1), 1)
        super().__init__(_dynamics(size, *map(tuple, self.places.T.tolist())))
