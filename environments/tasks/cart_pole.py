"""The value-equivalence paper's Cart-pole, with bsuite's constants.

A state is (x, ẋ, θ, θ̇) and an observation is (x, ẋ, sin θ, cos θ, θ̇). The three actions push
the cart with −10, 0 and +10 N. Gymnasium's own CartPole is another task.
"""

from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from vemodels.environments.dynamics import Dynamics, DynamicsEnv, Stepped
from vemodels.environments.exact import check_render_mode
from vemodels.environments.wrappers.distractors import Kind, with_distractors

CART_MASS, POLE_MASS, HALF_LENGTH = 1.0, 0.1, 0.5
GRAVITY = 9.8
FORCE = 10.0
TIME_STEP = 0.01
TABLE_EDGE, LOWEST_COSINE = 3.0, 0.8


def reset(key: jax.Array) -> jax.Array:
    return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)


def spread_reset(key: jax.Array) -> jax.Array:
    """A uniform state anywhere on the table, with |ẋ| ≤ 2, |θ| ≤ 0.3 and |θ̇| ≤ 1."""
    return jnp.array([TABLE_EDGE, 2, 0.3, 1]) * jax.random.uniform(key, (4,), minval=-1, maxval=1)


def step(key: jax.Array | None, state: jax.Array, action: jax.Array) -> Stepped:
    """One Euler step. Nothing is random, so `key` is unused.

    With total mass M, pole mass m, half-length l and u = (F + m l θ̇² sin θ) / M,

        θ̈ = (g sin θ − u cos θ) / (l (4/3 − m cos² θ / M)),    ẍ = u − m l θ̈ cos θ / M.
    """
    _, speed, angle, spin = state
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    mass = CART_MASS + POLE_MASS
    share = POLE_MASS / mass
    push = FORCE * (jnp.asarray(action, state.dtype) - 1) / mass
    push += share * HALF_LENGTH * spin**2 * sin
    spin_rate = (GRAVITY * sin - push * cos) / (HALF_LENGTH * (4 / 3 - share * cos**2))
    speed_rate = push - share * HALF_LENGTH * spin_rate * cos
    state = state + TIME_STEP * jnp.stack([speed, speed_rate, spin, spin_rate])
    height = jnp.cos(state[2])
    terminated = (height <= LOWEST_COSINE) | (jnp.abs(state[0]) >= TABLE_EDGE)
    return state, jnp.where(terminated, 0, height), terminated


def observe(state: jax.Array) -> jax.Array:
    position, speed, angle, spin = state
    return jnp.stack([position, speed, jnp.sin(angle), jnp.cos(angle), spin])


def state_of(observation: jax.Array) -> jax.Array:
    position, speed, sin, cos, spin = observation
    return jnp.stack([position, speed, jnp.arctan2(sin, cos), spin])


DYNAMICS = Dynamics(
    reset=reset,
    step=step,
    observe=observe,
    num_actions=3,
    step_limit=1000,
    discount=0.99,
    spread_reset=spread_reset,
    state_of=state_of,
)


def draw(position: float, angle: float) -> np.ndarray:
    """A picture of the table, cart and pole: RGB bytes [200, 600, 3]."""
    rows, columns = np.ogrid[:200, :600]
    x, y = (columns - 299.5) / 80, (140 - rows) / 80  # In metres.
    along = (x - position) * np.sin(angle) + y * np.cos(angle)
    across = (x - position) * np.cos(angle) - y * np.sin(angle)
    picture = np.full((200, 600, 3), 255, np.uint8)
    picture[(abs(x) <= TABLE_EDGE) & (abs(y + 0.34) <= 0.04)] = 90, 90, 90
    picture[(abs(x - position) <= 0.3) & (abs(y + 0.15) <= 0.15)] = 0, 114, 178
    picture[(abs(along - HALF_LENGTH) <= HALF_LENGTH) & (abs(across) <= 0.04)] = 230, 159, 0
    return picture


class CartPole(DynamicsEnv):
    """Balance a pole on a cart, as in [Grimm et al. (2020)](https://arxiv.org/abs/2011.03506).

    A step pays cos θ, or 0 on terminating: when cos θ ≤ 0.8 or |x| ≥ 3. It truncates its own
    episodes, at 1,000 steps. `dynamics` is the same task as pure functions. The render mode
    "rgb_array" draws it, and `with_distractors` explains the other arguments.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / TIME_STEP)}  # noqa: RUF012
    _command_defaults: ClassVar = {
        ("run", "fast"): {"planner": "dqn", "basis": "improvement", "max_steps": 10_000},
        ("run", "grid"): {"rank": [1, 2, 4], "seeds": 7},
        # In one step of 0.01 s, an action hardly changes the value.
        ("planner", "fast"): {"hold": 5},
    }

    def __init__(
        self,
        *,
        distractors: int = 0,
        distractor_kind: Kind = "rotation",
        mixed: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.render_mode = check_render_mode(self, render_mode)
        task = with_distractors(DYNAMICS, distractors, distractor_kind=distractor_kind, mixed=mixed)
        # No episode lasts long enough to reach these speeds.
        bound = [2 * TABLE_EDGE, 200, 1, 1, 200, *[200] * distractors]
        super().__init__(task, bound=400 if mixed else bound)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset() before render().")
        position, _, angle, _ = np.asarray(jax.tree.leaves(self._state)[0])
        return draw(position, angle)
