"""Logs from tasks whose true values are known, for the benchmarks of `improve`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from scipy.stats import poisson

from vemodels import MDP, Transitions
from vemodels.environments import FourRooms, as_task
from vemodels.planners import value_iteration


class Table(NamedTuple):
    """A task, its logging policy [S, A], its time limit, and the noise in its rewards."""

    mdp: MDP
    logging: np.ndarray
    limit: int
    noise: float = 0.0
    reward_on_ending: bool = False  # A step pays 1 or 0 if it ends the episode, and otherwise 0.

    def log(self, episodes, rng):
        mdp, steps = self.mdp, []
        states, alive = rng.choice(mdp.num_states, episodes, p=mdp.start), np.arange(episodes)
        for time in range(self.limit):
            actions = (rng.random((len(alive), 1)) > self.logging[states].cumsum(1)[:, :-1]).sum(1)
            goes_on, mean = mdp.continuation[actions, states], mdp.rewards[actions, states]
            ends, following = rng.random(len(alive)) >= goes_on, states.copy()
            following[~ends] = mdp.sample(actions[~ends], states[~ends], rng)
            rewards = mean + self.noise * rng.normal(size=len(alive))
            if self.reward_on_ending:
                rewards = ends & (rng.random(len(alive)) * (1 - goes_on) < mean)
            cut = ~ends & (time == self.limit - 1)
            steps.append((alive, states, actions, rewards, following, ends, cut))
            if not len(alive := alive[~ends]):
                break
            states = following[~ends]
        episode, *columns = map(np.concatenate, zip(*steps, strict=True))
        order = np.argsort(episode, kind="stable")
        sizes = {"num_states": mdp.num_states, "num_actions": mdp.num_actions}
        return Transitions(*(c[order] for c in columns), **sizes, discount=mdp.discount)

    def value(self, agent=None):
        """Of a policy, or of the logging one, which also acts in the states that the log missed."""
        table = self.logging if agent is None else agent.probabilities
        table = np.where(table.any(1, keepdims=True), table, self.logging)
        return self.mdp.start @ self.mdp.evaluate(table)


def noisy_best(mdp, slips):
    best = np.eye(mdp.num_actions)[value_iteration(mdp).policy]
    return (1 - slips) * best + slips / mdp.num_actions


def inventory(rng):
    """Stock from 0 to 20, orders from 0 to 5, Poisson demand, and a manager who underorders."""
    stock, order, demand = np.ogrid[:21, :6, :30]
    held, chance = np.minimum(stock + order, 20), poisson.pmf(demand, 3)
    sold = np.minimum(held, demand)
    profit = ((3 * sold - order - 2 * (order > 0) - 0.1 * held) * chance).sum(2)
    moves = (np.eye(21)[held - sold] * chance[..., None]).sum(2)
    mdp = MDP(moves.swapaxes(0, 1), profit.T, 0.95, start=np.eye(21)[5])
    usual = np.eye(6)[np.clip(4 - np.arange(21), 0, 5)]
    return Table(mdp, 0.6 * usual + 0.4 / 6, 50, noise=3)


def random_mdp(rng, slips=0.6, noise=1.0):
    moves, rewards = rng.dirichlet(np.full(30, 0.1), (4, 30)), rng.normal(size=(4, 30)) / 3
    mdp = MDP(moves, rewards, 0.95, continuation=np.full((4, 30), 0.95))
    return Table(mdp, noisy_best(mdp, slips), 200, noise)


def nearly_best(rng):
    """Little can be gained and the rewards are noisy, so most changes do harm."""
    return random_mdp(rng, slips=0.15, noise=3)


def table_without_effects(rng):
    moves, rewards = rng.dirichlet(np.full(30, 0.1), 30), rng.normal(size=30) / 3
    every = np.tile(moves, (4, 1, 1)), np.tile(rewards, (4, 1))
    mdp = MDP(*every, 0.95, continuation=np.full((4, 30), 0.95))
    return Table(mdp, np.full((30, 4), 0.25), 200, noise=1)


def table_bandit(rng):
    ends = np.zeros((3, 20))
    mdp = MDP(np.zeros((3, 20, 20)), rng.normal(size=(3, 20)) / 3, 0.9, continuation=ends)
    return Table(mdp, rng.dirichlet(np.ones(3), 20), 1, noise=1)


def frozen_lake(rng):
    mdp = as_task(gymnasium.make("FrozenLake-v1"), discount=0.99).mdp
    return Table(mdp, noisy_best(mdp, 0.4), 100, reward_on_ending=True)


def four_rooms(rng):
    mdp = FourRooms().mdp
    return Table(mdp, noisy_best(mdp, 0.8), 100)


def scattered_rows(rows, states, rng):
    """A walk on which any state may follow any other."""
    walk, ends = rng.integers(states, size=rows + 1), rng.random(rows) < 0.02
    steps = walk[:-1], rng.integers(2, size=rows), rng.normal(size=rows), walk[1:], ends
    return Transitions(*steps, num_states=states, num_actions=2, discount=0.99)


def icu_sepsis():
    """From the package's tables. Importing it would need the old `gym`."""
    from importlib.metadata import distribution

    stored = np.load(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz"))
    patients = 713  # The other three states are death, survival and what follows them.
    moves = stored["tx_mat"][:patients].swapaxes(0, 1)
    rewards = (moves * stored["r_mat"][:patients].swapaxes(0, 1)).sum(2)
    goes_on = moves[..., :patients].sum(2)
    onward = moves[..., :patients] / np.maximum(goes_on, 1e-300)[..., None]
    start = stored["d_0"][:patients]
    mdp = MDP(onward, rewards, 0.9999, start=start, continuation=goes_on.clip(0, 1))
    return Table(mdp, stored["expert_policy"][:patients], 500, reward_on_ending=True)


class Vector(NamedTuple):
    """A task with vector states, as functions of a batch. Its truth is a mean of many episodes."""

    start: Callable  # (count, rng) → states
    step: Callable  # (states, actions, rng) → next states, rewards, ends
    logging: Callable  # states → probabilities
    limit: int
    discount: float
    terminates_at_limit: bool = False

    def log(self, episodes, rng):
        steps = list(self._walk(self.logging, episodes, self.limit, rng))
        episode, *columns = map(np.concatenate, zip(*steps, strict=True))
        order, count = np.argsort(episode, kind="stable"), self.logging(columns[0]).shape[1]
        return Transitions(*(c[order] for c in columns), num_actions=count, discount=self.discount)

    def value(self, agent=None):
        """Every call meets the same noise, so the difference between two values is precise."""
        policy = agent or self.logging
        if hasattr(agent, "rule"):  # Version 0.2's policy, so that it can be run as a baseline.
            policy = lambda states: agent.rule.probabilities(agent.regions.view(states))  # noqa: E731
        policy = getattr(policy, "probabilities", policy)
        horizon = self.limit if self.terminates_at_limit else int(6 / (1 - self.discount))
        episodes = max(60_000 // horizon, 300)
        steps = self._walk(policy, episodes, horizon, np.random.default_rng(0))
        return sum(self.discount**t * step[3].sum() for t, step in enumerate(steps)) / episodes

    def _walk(self, policy, episodes, limit, rng):
        states, alive = self.start(episodes, rng), np.arange(episodes)
        for time in range(limit):
            actions = (rng.random((len(alive), 1)) > policy(states).cumsum(1)[:, :-1]).sum(1)
            following, rewards, ends = self.step(states, actions, rng)
            ends = ends | (self.terminates_at_limit and time == self.limit - 1)
            yield alive, states, actions, rewards, following, ends, ~ends & (time == limit - 1)
            if not len(alive := alive[~ends]):
                return
            states = following[~ends]


def cart_pole(rng, discount=0.99):
    def step(states, actions, rng):
        env = CartPoleVectorEnv(len(states))
        env.state = states.T
        return env.step(actions)[:3]

    def start(count, rng):
        return rng.uniform(-0.05, 0.05, (count, 4))

    return Vector(start, step, lambda states: np.full((len(states), 2), 0.5), 500, discount)


def point_mass(rng, slips=0.7, noise=0.3):
    """Push a drifting mass left, right or not at all, to keep it near 0."""

    def step(states, actions, rng):
        speed = 0.8 * states[:, 1] + 0.3 * (actions - 1) + 0.1 * rng.normal(size=len(states))
        place = np.clip(states[:, 0] + 0.5 * speed, -3, 3)
        rewards = np.exp(-(place**2)) + noise * rng.normal(size=len(states))
        return np.stack([place, speed], 1), rewards, np.zeros(len(states), bool)

    def logging(states):
        usual = 1 - np.clip(np.round(1.5 * states[:, 0] + 2 * states[:, 1]), -1, 1).astype(int)
        return (1 - slips) * np.eye(3)[usual] + slips / 3

    return Vector(lambda count, rng: rng.normal(size=(count, 2)) * [1, 0.3], step, logging, 40, 0.9)


def steady_point_mass(rng):
    """Little can be gained and the rewards are noisy."""
    return point_mass(rng, slips=0.1, noise=1)


BOUNDARIES = {
    "straight": lambda x: x[:, 0] - 0.2,
    "slanted": lambda x: x @ np.cos(np.arange(x.shape[1])) / (x.shape[1] / 2) ** 0.5 - 0.2,
    "round": lambda x: np.hypot(x[:, 0], x[:, 1]) - 1.2,
    "wavy": lambda x: x[:, 1] - np.sin(2 * x[:, 0]),
}
INTRICATE = {
    "stripes": lambda x: np.sin(15 * x[:, 0]),
    "chequerboard": lambda x: np.sin(3 * x[:, 0]) * np.sin(3 * x[:, -1]),
    "parity": lambda x: np.prod(x[:, :3], 1),
    "ripples": lambda x: np.sin(2.5 * x.sum(1) / x.shape[1] ** 0.5),
}


def thermostat(rng, size, boundary, slips, shift=0.0, effect=1.0, penalty=3.0, limit=20):
    """Cooling costs 1, and not cooling beyond the boundary costs `penalty`. The logging rule cools
    beyond a boundary that is out by `shift`, and acts at random with probability `slips`."""
    beyond = (BOUNDARIES | INTRICATE)[boundary]

    def step(states, actions, rng):
        following = 0.7 * states + 0.7 * rng.normal(size=states.shape)
        following[:, 0] -= 0.3 * effect * (actions - 0.5)
        paid = np.where(actions, -1, -penalty * (beyond(states) > 0))
        rewards = effect * paid + (1 - effect) * np.sin(2 * states[:, 0])
        return following, rewards + 0.5 * rng.normal(size=len(states)), np.zeros(len(states), bool)

    def logging(states):
        return (1 - slips) * np.eye(2)[1 * (beyond(states) > shift)] + slips / 2

    return Vector(lambda count, rng: rng.normal(size=(count, size)), step, logging, limit, 0.8)


def lucky_rule(rng, size, slips):
    """An intricate rule acts just where rewards are high anyway. Acting only costs."""
    boundary = rng.choice(list(INTRICATE))
    task = thermostat(rng, size, boundary, slips)

    def step(states, actions, rng):
        following, _, ends = task.step(states, 0 * actions, rng)
        rewards = 2 * (INTRICATE[boundary](states) > 0) - 0.3 * actions
        return following, rewards + 0.5 * rng.normal(size=len(states)), ends

    return task._replace(step=step)


def bandit(rng, size):
    """The logging policy is logistic in a coordinate that also raises every reward."""

    def step(states, actions, rng):
        rewards = np.abs(states[:, 0] + 1) + actions * np.sin(2 * states[:, 1])
        return states, rewards + rng.normal(size=len(states)), np.zeros(len(states), bool)

    def logging(states):
        chance = 1 / (1 + np.exp(-states[:, 0]))
        return np.stack([1 - chance, chance], 1)

    return Vector(lambda count, rng: rng.normal(size=(count, size)), step, logging, 1, 0.9, True)


def fixed_horizon(rng, size):
    """Every episode terminates after 10 steps, which the state does not count."""
    task = thermostat(rng, size, "straight", slips=0.8)
    return task._replace(limit=10, discount=0.95, terminates_at_limit=True)


def mixed_states(rng, size):
    """A ward, one-hot as `read_log` gives it, beside numbers. One ward never explores."""

    def start(count, rng):
        return np.hstack([np.eye(3)[rng.integers(3, size=count)], rng.normal(size=(count, size))])

    def step(states, actions, rng):
        numbers = 0.7 * states[:, 3:] + 0.7 * rng.normal(size=states[:, 3:].shape)
        rewards = 1.0 * (actions == (states[:, 3] * (1 - 2 * states[:, 0]) > 0))
        rewards += 0.5 * rng.normal(size=len(states))
        return np.hstack([states[:, :3], numbers]), rewards, rng.random(len(states)) < 0.1

    def logging(states):
        return np.where(states[:, 2:3], np.eye(2)[1 * (states[:, 3] > 0)], 0.5)

    return Vector(start, step, logging, 100, 0.9)


without_effects = partial(thermostat, boundary="slanted", slips=0.5, effect=0.0)
