"""Problems that a practitioner might bring, each with a fixed rule to compare a learner with."""

from abc import ABC, abstractmethod
from math import atan2, cos, dist, exp, pi, sin
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from vemodels.environments.exact import Info, checked_action
from vemodels.errors import InputError


class AppliedTask(gymnasium.Env[np.ndarray, Any], ABC):
    """A Markov task with episodes of at most 100 steps. Its `rule` is a policy for `evaluate`."""

    def __init__(self, observations: int | Box, actions: Discrete | Box) -> None:
        if isinstance(observations, int):
            observations = Box(-np.inf, np.inf, (observations,), np.float32)
        self.observation_space, self.action_space = observations, actions
        self._steps_left = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._steps_left, self._state = 100, self._start()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        if not self._steps_left:
            raise gymnasium.error.ResetNeeded("Call reset() to begin an episode.")
        self._state, reward, terminated = self._advance(self._state, self._checked(action))
        truncated = self._steps_left == 1
        self._steps_left = 0 if terminated else self._steps_left - 1
        return self._observe(), float(reward), terminated, truncated, {}

    def _checked(self, action: Any) -> int | list[float]:
        space = self.action_space
        if isinstance(space, Discrete):
            return checked_action(self, action)
        if np.shape(action) != space.shape:
            raise InputError(f"The action must have the shape {space.shape}, not {action!r}.")
        return [_clip(each, -1, 1) for each in np.asarray(action, float).tolist()]

    def _observe(self) -> np.ndarray:
        return np.array(self._state, np.float32)

    @abstractmethod
    def _start(self) -> list[float]:
        """The first state of an episode."""

    @abstractmethod
    def _advance(self, state: list[float], action: Any) -> tuple[list[float], float, bool]:
        """The next state, the reward and whether the episode terminated."""


def _clip(value: float, lowest: float, highest: float) -> float:
    """Clip one number, many times faster than NumPy does."""
    return min(max(value, lowest), highest)


_CASE, _SHELF, _USUAL_DEMAND = 3, 40, 4.0
_PRICE, _COST, _HOLDING, _DELIVERY_FEE = 1.0, 0.4, 0.05, 0.3
_DAYS_OF_COVER, _SAFETY_STOCK = 4.5, 1.0


class Inventory(AppliedTask):
    """A shop orders 0 to 4 cases of 3 items on each of 100 days. An order arrives 3 days later.

    The observation is the stock, the items due in 1, 2 and 3 days, and the mean demand, which
    drifts. Demand is Poisson, and unmet demand is lost. The reward is the day's profit: 1 for each
    sale, less 0.4 for each item ordered, 0.3 for each order and 0.05 for each item left overnight.
    """

    def __init__(self) -> None:
        super().__init__(5, Discrete(5))

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        """The base-stock rule: order up to a level that rises with the mean demand."""
        *stock_and_orders, mean_demand = observation.tolist()
        shortfall = _DAYS_OF_COVER * mean_demand + _SAFETY_STOCK - sum(stock_and_orders)
        return round(_clip(shortfall / _CASE, 0, 4))

    def _start(self) -> list[float]:
        return [int(self.np_random.integers(5, 16)), 0, 0, 0, self.np_random.uniform(2, 6)]

    def _advance(self, state: list[float], action: int) -> tuple[list[float], float, bool]:
        stock, arriving, *on_order, mean_demand = state
        stock, ordered = min(stock + arriving, _SHELF), _CASE * action
        sold = min(stock, self.np_random.poisson(mean_demand))
        costs = _COST * ordered + _DELIVERY_FEE * (ordered > 0) + _HOLDING * (stock - sold)
        drift = 0.05 * (_USUAL_DEMAND - mean_demand) + 0.5 * self.np_random.normal()
        mean_demand = _clip(mean_demand + drift, 0.5, 9)
        return [stock - sold, *on_order, ordered, mean_demand], _PRICE * sold - costs, False


_START, _BERTH, _BERTH_RADIUS = (-0.5, -0.4), (0.5, 0.3), 0.2
_THRUST, _DRAG = 0.006, 0.1
_STIFFNESS, _DAMPING = 10.0, 30.0


class Docking(AppliedTask):
    """A craft thrusts along two axes of a walled square, [−1, 1]², for 100 steps.

    The observation is its position and velocity. Each step inside the berth pays 1, and nothing
    else pays or shows where the berth is. It lies about 20 steps of full thrust from the start, so
    exploration must keep one direction for a long time.
    """

    def __init__(self) -> None:
        super().__init__(4, Box(-1, 1, (2,), np.float32))

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        """Proportional-derivative control towards the berth, whose position the rule knows."""
        position, velocity = observation[:2], observation[2:]
        return np.clip(_STIFFNESS * (_BERTH - position) - _DAMPING * velocity, -1, 1)

    def _start(self) -> list[float]:
        return [*(_START + self.np_random.uniform(-0.1, 0.1, 2)).tolist(), 0, 0]

    def _advance(self, state: list[float], action: list[float]) -> tuple[list[float], float, bool]:
        position, velocity = state[:2], state[2:]
        for axis, thrust in enumerate(action):
            speed = (1 - _DRAG) * velocity[axis] + _THRUST * thrust
            position[axis] = _clip(position[axis] + speed, -1, 1)
            velocity[axis] = speed if abs(position[axis]) < 1 else 0
        return position + velocity, dist(position, _BERTH) < _BERTH_RADIUS, False


_ENTRANCE, _GOAL, _GOAL_RADIUS = (-0.6, -0.5), (0.6, -0.5), 0.25
_DOOR, _DOOR_RADIUS, _STRIDE = 0.2, 0.2, 0.1


class Door(AppliedTask):
    """A point moves by up to 0.1 along each axis of a walled square, [−1, 1]², for 100 steps.

    The observation is its position. A wall at x = 0 stands between the start and the goal, and its
    only door lies far from both. Reaching the goal pays 1 and ends the episode. Nothing else pays.
    """

    def __init__(self) -> None:
        super().__init__(2, Box(-1, 1, (2,), np.float32))

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        """Head for the door, and then for the goal. The rule knows where both are."""
        aim = (_STRIDE, _DOOR) if observation[0] < _STRIDE / 2 else _GOAL
        return np.clip((aim - observation) / _STRIDE, -1, 1)

    def _start(self) -> list[float]:
        return (_ENTRANCE + self.np_random.uniform(-0.2, 0.2, 2)).tolist()

    def _advance(self, state: list[float], action: list[float]) -> tuple[list[float], float, bool]:
        x, y = (_clip(old + _STRIDE * move, -1, 1) for old, move in zip(state, action, strict=True))
        if (x < 0) != (state[0] < 0) and abs(y - _DOOR) > _DOOR_RADIUS:
            x = state[0]
        has_arrived = dist((x, y), _GOAL) < _GOAL_RADIUS
        return [x, y], has_arrived, has_arrived


_HEAT_OF_REACTION, _USUAL_FEED, _PRESSURE_LIMIT = 150.0, 300.0, 3e5
_SETPOINT, _GAIN, _JACKET_GAIN, _FEED_VALVE = 383.0, 0.3, 0.15, 0.6


class Reactor(AppliedTask):
    """A stirred tank runs for 100 steps. The actions set its jacket's temperature and its feed.

    The observation is the fraction of reactant, the temperatures of the tank, the jacket and the
    feed in K, and the pressure in Pa. The jacket and the pressure lag, and the feed's temperature
    drifts. Heat speeds the reaction, which gives more heat. The reward is a noisy measure of the
    product, less the reactant that washes out and a penalty for pressure above 300,000 Pa.
    """

    def __init__(self) -> None:
        super().__init__(5, Box(-1, 1, (2,), np.float32))

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        """Cascade control of the tank's temperature through the jacket, with a constant feed."""
        _, tank, jacket, *_ = observation.tolist()
        heating = _GAIN * (_SETPOINT - tank) + _JACKET_GAIN * (340 - jacket)
        return np.clip([heating, _FEED_VALVE], -1, 1)

    def _start(self) -> list[float]:
        reactant, tank = self.np_random.uniform((0.1, 330), (0.4, 350)).tolist()
        return [reactant, tank, tank, _USUAL_FEED, _vapour_pressure(tank)]

    def _advance(self, state: list[float], action: list[float]) -> tuple[list[float], float, bool]:
        reactant, tank, jacket, feed, pressure = state
        noise = self.np_random.normal(size=4).tolist()
        flow = 0.1 * (1 + action[1])
        product = reactant * (1 - exp(-0.1 * exp((tank - 350) / 25)))
        waste = flow * (reactant - product)
        reactant += flow - product - waste
        tank += _HEAT_OF_REACTION * product + flow * (feed - tank) + 0.25 * (jacket - tank)
        tank += 0.5 * noise[0]
        jacket += 0.2 * (340 + 50 * action[0] - jacket)
        feed += 0.05 * (_USUAL_FEED - feed) + 2 * noise[1]
        pressure += 0.3 * (_vapour_pressure(tank) - pressure) + 1000 * noise[2]
        penalty = min(max(pressure - _PRESSURE_LIMIT, 0) / 2e4, 2)
        reward = 15 * product - 8 * waste - penalty + 0.3 * noise[3]
        return [reactant, tank, jacket, feed, pressure], reward, False


def _vapour_pressure(temperature: float) -> float:
    return 2e5 * exp((temperature - 350) / 60)


_CAPACITY, _MOST_SERVERS, _LONGEST_QUEUE, _DAY = 10, 16, 100, 100
_SERVER_COST, _WAITING_COST, _DROPPING_COST = 0.1, 0.01, 0.02
_PER_QUEUED, _AHEAD, _SLACK = 0.01, 1.0, 2.0


class Autoscaler(AppliedTask):
    """A service stops a server, waits, or starts one, for a day of 100 steps.

    A server takes 3 steps to boot, and then serves 10 requests a step. Arrivals are Poisson, and
    their rate follows the time of day with random surges. The observation is the servers that run,
    those ready in 1, 2 and 3 steps, the queue, the rate, the sine and cosine of the time, and
    three irrelevant gauges. Servers, queued requests and dropped requests each have a cost.
    """

    def __init__(self) -> None:
        super().__init__(11, Discrete(3))

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        """Track a target that covers the rate, the queue and the daily rise that is coming."""
        *servers, queue, rate, _, rise = observation[:8].tolist()
        lack = rate / _CAPACITY + _PER_QUEUED * queue + _AHEAD * rise - sum(servers)
        return 2 if lack > 0 else 0 if lack < -_SLACK else 1

    def _start(self) -> list[float]:
        time = self.np_random.uniform(0, 2 * pi)
        rate, gauges = _usual_rate(time), self.np_random.normal(size=3).tolist()
        return [round(rate / _CAPACITY), 0, 0, 0, 0, rate, sin(time), cos(time), *gauges]

    def _advance(self, state: list[float], action: int) -> tuple[list[float], float, bool]:
        running, ready, second, third, queue, rate, sine, cosine, *gauges = state
        surge_noise, *gauge_noise = self.np_random.normal(size=4).tolist()
        running = max(running + ready - (action == 0), 1)
        booting = [second, third, action == 2 and running + second + third < _MOST_SERVERS]
        unserved = max(queue + self.np_random.poisson(rate) - _CAPACITY * running, 0)
        queue = min(unserved, _LONGEST_QUEUE)
        cost = _SERVER_COST * (running + sum(booting)) + _WAITING_COST * queue
        cost += _DROPPING_COST * (unserved - queue)
        time = atan2(sine, cosine)
        surge, time = 0.9 * (rate - _usual_rate(time)) + 4 * surge_noise, time + 2 * pi / _DAY
        rate = _clip(_usual_rate(time) + surge, 1, 150)
        gauges = [0.95 * old + 0.3 * new for old, new in zip(gauges, gauge_noise, strict=True)]
        return [running, *booting, queue, rate, sin(time), cos(time), *gauges], -cost, False


def _usual_rate(time: float) -> float:
    return 60 + 35 * sin(time)


_SIDE, _CELL, _RED, _GREEN, _BLUE = 5, 2, 0, 1, 2
_BINS = {_RED: (4, 0), _BLUE: (4, 4)}
_MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)


class Sorter(AppliedTask):
    """A green robot moves up, down, left or right on a 5 × 5 floor, for 100 steps.

    The observation is a uint8 image of 10 × 10 × 3. A red or blue parcel appears in the top row,
    and the robot picks it up by reaching it. The bin of its colour, in a bottom corner, pays 1.
    The other bin pays nothing. Either bin takes the parcel, and the next one appears.
    """

    def __init__(self) -> None:
        super().__init__(Box(0, 255, (_SIDE * _CELL, _SIDE * _CELL, 3), np.uint8), Discrete(4))

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        """Take a shortest path to the parcel, and then to its bin. The image may be flattened."""
        cells = observation.reshape(_SIDE, _CELL, _SIDE, _CELL, 3)[:, 0, :, 0]
        robot = divmod(int(cells[..., _GREEN].argmax()), _SIDE)
        parcel = divmod(int(cells[..., [_RED, _BLUE]].max(-1).argmax()), _SIDE)
        colour = _RED if cells[parcel][_RED] > cells[parcel][_BLUE] else _BLUE
        row, column = _BINS[colour] if robot == parcel else parcel
        return 2 + (column > robot[1]) if column != robot[1] else int(row > robot[0])

    def _start(self) -> list[float]:
        return [*self.np_random.integers((1, 0), _SIDE).tolist(), *self._new_parcel()]

    def _new_parcel(self) -> list[float]:
        return [0, int(self.np_random.integers(_SIDE)), _BLUE * int(self.np_random.integers(2))]

    def _advance(self, state: list[float], action: int) -> tuple[list[float], float, bool]:
        (row, column, *parcel, colour), (down, right) = state, _MOVES[action]
        robot = _clip(row + down, 0, _SIDE - 1), _clip(column + right, 0, _SIDE - 1)
        if parcel != [row, column]:
            return [*robot, *parcel, colour], 0, False
        if robot in _BINS.values():
            return [*robot, *self._new_parcel()], robot == _BINS[int(colour)], False
        return [*robot, *robot, colour], 0, False

    def _observe(self) -> np.ndarray:
        row, column, *parcel = map(int, self._state)
        cells = np.zeros((_SIDE, _SIDE, 3), np.uint8)
        for colour, place in _BINS.items():
            cells[place][colour] = 128
        cells[row, column, _GREEN] = cells[tuple(parcel)] = 255
        return cells.repeat(_CELL, 0).repeat(_CELL, 1)
