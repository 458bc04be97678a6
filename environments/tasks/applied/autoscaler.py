"""Matching servers to a load that rises and falls."""

from math import atan2, cos, pi, sin

import numpy as np
from gymnasium.spaces import Discrete

from vemodels.environments.tasks.applied.base import AppliedTask, clip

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

    def _advance(self, state: list[float], action: int) -> tuple[list[float], float]:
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
        rate = clip(_usual_rate(time) + surge, 1, 150)
        gauges = [0.95 * old + 0.3 * new for old, new in zip(gauges, gauge_noise, strict=True)]
        return [running, *booting, queue, rate, sin(time), cos(time), *gauges], -cost


def _usual_rate(time: float) -> float:
    return 60 + 35 * sin(time)
