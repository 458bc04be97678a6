"""Ordering stock that takes days to arrive."""

import numpy as np
from gymnasium.spaces import Discrete

from vemodels.environments.tasks.applied.base import AppliedTask, clip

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
        return round(clip(shortfall / _CASE, 0, 4))

    def _start(self) -> list[float]:
        return [int(self.np_random.integers(5, 16)), 0, 0, 0, self.np_random.uniform(2, 6)]

    def _advance(self, state: list[float], action: int) -> tuple[list[float], float]:
        stock, arriving, *on_order, mean_demand = state
        stock, ordered = min(stock + arriving, _SHELF), _CASE * action
        sold = min(stock, self.np_random.poisson(mean_demand))
        costs = _COST * ordered + _DELIVERY_FEE * (ordered > 0) + _HOLDING * (stock - sold)
        drift = 0.05 * (_USUAL_DEMAND - mean_demand) + 0.5 * self.np_random.normal()
        mean_demand = clip(mean_demand + drift, 0.5, 9)
        return [stock - sold, *on_order, ordered, mean_demand], _PRICE * sold - costs
