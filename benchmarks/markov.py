"""The level, power and cost of the Markov test. Prints Markdown tables.

    python benchmarks/markov.py [level] [vectors] [size] [memory] [popgym]

`popgym` needs that package. With no argument, the other four run.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from markov_cases import TRUE_MDPS, logged_mdp
from measure import cost_of, print_header, print_row

from vemodels import Memory, Transitions
from vemodels._support.arrays import distinct
from vemodels._support.seeds import stream
from vemodels.environments import collect, hide_coordinates, load, write_log
from vemodels.experiments.summaries.statistics import interval
from vemodels.markov import MarkovTest, learn_memory_from_log, traces
from vemodels.markov.test import markov_test
from vemodels.memories import Frames, LastAction, remember
from vemodels.planners import value_iteration

LOGS = 200
HIDDEN = {"parity-check": 600, "tiger": 3000, "t-maze": 3000}


def with_discounts(
    discounts: np.ndarray, data: Transitions, rng: np.random.Generator
) -> Iterator[traces.Trace]:
    """A baseline has the same cumulants, outcomes and statistic."""
    for trace, discount in zip(traces.label_traces(data, rng), discounts, strict=True):
        yield trace._replace(discounts=discount)


TESTS = {
    "ours": traces.label_traces,
    "last step alone": partial(with_discounts, np.zeros(traces.COUNT)),
    "constant discounts": partial(with_discounts, np.linspace(0, 0.98, traces.COUNT)),
}


def rejections(make: Callable[[int], Transitions]) -> list[str]:
    counts = np.zeros(len(TESTS))
    for seed in range(LOGS):
        data = make(seed)
        cells = distinct(data.states, data.actions)
        for number, kind in enumerate(TESTS.values()):
            rng = stream(seed, "markov test")
            counts[number] += traces.p_value(data, cells, kind(data, rng), rng) <= 0.05
    return [f"{count / LOGS:.1%}" for count in counts]


def level() -> None:
    print_header(f"share of {LOGS} logs rejected", *TESTS)
    for name, make in TRUE_MDPS.items():
        print_row(f"MDP, {name}", *rejections(make))
    for name, steps in HIDDEN.items():
        draw = partial(collect, load(name), steps)
        print_row(f"`{name}`, {steps:,} rows", *rejections(lambda seed, f=draw: f(seed=seed)))


def vectors() -> None:
    found: dict[str, list[MarkovTest]] = {"whole": [], "no velocities": [], "+ frames": []}
    for seed in range(LOGS):
        data = collect(gymnasium.make("CartPole-v1"), 20_000, seed=seed)
        hidden = data.with_states(data.states[:, ::2], data.next_states[:, ::2])
        cases = (data, None), (hidden, None), (hidden, Frames(2))
        for tests, case in zip(found.values(), cases, strict=True):
            tests.append(markov_test(*case, by_depth=False, seed=seed))
    print_header("CartPole-v1", "mean history_gain", "least", "greatest", "verdicts")
    for name, tests in found.items():
        shares = [test.history_gain.share for test in tests]
        verdicts = zip(
            *np.unique([test.verdict for test in tests], return_counts=True), strict=True
        )
        said = ", ".join(f"{verdict} ({count})" for verdict, count in verdicts)
        print_row(name, *(f"{f(shares):z.3f}" for f in (np.mean, min, max)), said)


MILLION = """
import sys, time
from vemodels.experiments.cli import run
assert run(["discrepancy", sys.argv[1], "--json"]) == 0
# Linux's own high-water mark: getrusage would report that of the parent process.
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(f"{time.process_time():.1f} {int(status['VmHWM'].split()[0]) * 1024 / 1e9:.2f}")
"""


def size() -> None:
    def without_velocities(steps: int) -> Transitions:
        return collect(hide_coordinates(load("cart-pole"), [1, 4]), steps, starts="task")

    logs = {
        "T-Maze": partial(collect, load("t-maze")),
        "an MDP with 2,000 states": partial(logged_mdp, 0, states=2000),
        "Cart-pole with no velocities": without_velocities,
    }
    print_header("a CSV of a million rows", "CPU-seconds", "GB")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in logs.items():
            write_log(make(1_000_000), path := Path(folder) / "log.csv")
            print_row(name, *cost_of("-c", MILLION, path).output.split()[-2:])


def memory() -> None:
    print_header("20 random logs", "optimal", "no memory", "learned", "at 90% of optimal")
    for name, steps, optimal in ("parity-check", 3000, 0.81), ("t-maze", 20_000, 2.1258):
        env, values = load(name), np.zeros((2, 20))
        for seed in range(20):
            data = collect(env, steps, seed=seed)
            machine = learn_memory_from_log(data, seed=seed).memory
            for row, kept in enumerate([Memory.blank(env.pomdp), machine]):
                remembered, wrapper = remember(data, kept)
                policy = wrapper.attach(value_iteration(remembered.empirical).agent)
                values[row, seed] = policy.suited_to(data.spaces).exact_value(env.pomdp)
        reached = (values[1] >= 0.9 * optimal).sum()
        print_row(f"`{name}`, {steps:,} rows", optimal, *map(interval, values), reached)


def popgym() -> None:
    candidates = {"none": None, "last-action": LastAction()}
    candidates |= {f"frames,count={count}": Frames(count) for count in (2, 4)}
    candidates["frames,count=4,actions=False"] = Frames(4, actions=False)
    print_header("task", "memory", "p_value", "history_gain", "reward_gain", "reach", "verdict")
    for name in "RepeatPreviousEasy", "PositionOnlyCartPoleEasy", "HigherLowerEasy":
        data = collect(load(f"gym:popgym:popgym-{name}-v0"), 20_000)
        for called, candidate in candidates.items():
            test = markov_test(data, candidate)
            found = test.p_value, test.history_gain, test.reward_gain, test.reach, test.verdict
            print_row(name, called, *found)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["level", "vectors", "size", "memory"]:
        globals()[part]()
