"""Running an exothermic reaction close to its pressure limit."""

from math import exp

import numpy as np
from gymnasium.spaces import Box

from vemodels.environments.tasks.applied.base import AppliedTask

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

    def _advance(self, state: list[float], action: list[float]) -> tuple[list[float], float]:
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
        return [reactant, tank, jacket, feed, pressure], reward


def _vapour_pressure(temperature: float) -> float:
    return 2e5 * exp((temperature - 350) / 60)
