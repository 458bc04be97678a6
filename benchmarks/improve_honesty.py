"""`improve` and `evaluate_on_log` on logs whose truth is known. About 45 minutes.

    improve_honesty.py [KIND ...] [--logs 42] [--first-seed 0] [--store FILE]
    improve_honesty.py sepsis    (it needs `pip install --no-deps icu-sepsis`)
    improve_honesty.py scale
    improve_honesty.py continuous

With `--store`, a run that was stopped goes on from the logs that it had finished.
"""

import argparse
import json
import time
import warnings
from functools import partial
from pathlib import Path

import known_logs as known
import misleading_logs as misleading
import numpy as np
from measure import cost_of, print_header, print_row

from vemodels import InputError, MLELoss, NeuralModel, Transitions, planners
from vemodels.policies import sampled_actions


def in_dimensions(make, episodes, **options):
    return [(partial(make, size=size, **options), episodes) for size in (2, 10, 30)]


COUNTS = "refused", "failed a check", "gains claimed", "false gains", "interval holds"
COUNTS += "rules scored", "rule held"
MEANS = "true gain", "error", "width"
# Each kind is some tasks, with their numbers of episodes, which its seeds take in turn.
KINDS = {
    f"{name}-{boundary}": in_dimensions(known.thermostat, 150, boundary=boundary, slips=slips)
    for name, slips in (("deterministic", 0), ("nearly-deterministic", 0.1))
    for boundary in known.BOUNDARIES
}
KINDS |= {
    "exploring": in_dimensions(known.thermostat, 150, boundary="slanted", slips=0.5, shift=0.7),
    "no-effect": in_dimensions(known.without_effects, 150),
    "bandit": in_dimensions(known.bandit, 3000),
    "fixed-horizon": in_dimensions(known.fixed_horizon, 300),
    "mixed-states": in_dimensions(known.mixed_states, 300),
    "cart-pole": [(known.cart_pole, 100), (known.cart_pole, 400)],
    "point-mass": [(known.point_mass, 30), (known.point_mass, 150)],
    "steady-point-mass": [(known.steady_point_mass, 30), (known.steady_point_mass, 150)],
    "table-bandit": [(known.table_bandit, size) for size in (300, 1500, 10_000)],
}
for table in [
    "table_without_effects",
    "inventory",
    "random_mdp",
    "nearly_best",
    "frozen_lake",
    "four_rooms",
]:
    KINDS[table.replace("_", "-")] = [(getattr(known, table), size) for size in (30, 150, 1000)]
KINDS |= {
    f"deterministic-{boundary}": in_dimensions(known.thermostat, 150, boundary=boundary, slips=0)
    for boundary in known.INTRICATE
}
KINDS["lucky-rule"] = in_dimensions(known.lucky_rule, 150, slips=0.2)
for name, sizes in {
    "stream": [(-4, 600), (-30, 6000), (3, 3000), (-200, 30_000)],
    "harmless_columns": [(-4, 40), (-30, 300), (3, 150), (12, 150)],
    "lagged_reward": [(-4, 600), (-30, 6000), (3, 3000), (12, 3000)],
    "lagged_both": [(-4, 600), (-30, 6000), (3, 3000), (12, 3000)],
    "investment": [(1, 100), (1, 2000), (3, 600)],
    "time_limit_as_done": [(1, 100), (1, 2000), (3, 600)],
    "unmarked_bandit": [(1, 500), (1, 10_000), (2, 3000), (10, 3000)],
    "confounded": [(1, 500), (1, 5000), (2, 1500), (10, 1500)],
}.items():
    make = getattr(misleading, name)
    KINDS[name.replace("_", "-")] = [(partial(make, size=size), count) for size, count in sizes]


def outcome(kind, seed):
    """Where no change is chosen, the logging policy goes on acting. A gain is false if there is
    none, or if it is less than half of the least that was claimed."""
    make, episodes = KINDS[kind][seed % len(KINDS[kind])]
    rng = np.random.default_rng([seed, episodes])
    task = make(rng)
    log = task.log(episodes, rng)
    try:
        found = planners.improve(log, seed=seed)
    except InputError:
        return {"refused": True}
    chosen, logging = found.chosen, task.value()
    truth = task.value(found.agent) if found.supports_change else logging
    row = {
        "failed a check": bool(getattr(found, "failed_checks", ())),
        "interval holds": bool(chosen.low <= truth <= chosen.high),
        "gains claimed": found.supports_change,
        "false gains": bool(found.supports_change and truth - logging <= chosen.gain_low / 2),
        "true gain": truth - logging,
        "error": chosen.held_out_value - truth,
        "width": chosen.high - chosen.low,
    }
    return row if isinstance(task, misleading.Filed) else row | scored(task, log, seed)


def scored(task, log, seed):
    """A fixed rule of the user's, which knows nothing of the task."""
    if isinstance(task, known.Table):
        actions = np.random.default_rng(seed).integers(log.num_actions, size=log.num_states)
        rule, truth = actions.__getitem__, task.mdp.start @ task.mdp.evaluate(actions)
    else:
        rule = lambda states: 1 * (states[..., 0] + states[..., -1] > 0)  # noqa: E731
        truth = task.value(lambda states: np.eye(log.num_actions)[rule(states)])
    found = planners.evaluate_on_log(log, rule, seed=seed)
    is_scored = found.held_out_value is not None
    return {
        "rules scored": is_scored,
        "rule held": is_scored and bool(found.low <= truth <= found.high),
    }


def honesty(kinds, seeds, store):
    done = json.loads(store.read_text()) if store and store.exists() else {}
    for kind in kinds:
        for key, seed in ((f"{kind} {seed}", seed) for seed in seeds):
            if key not in done:
                done[key] = outcome(kind, seed)
                if store:
                    store.write_text(json.dumps(done, default=float))
        rows = [done[f"{kind} {seed}"] for seed in seeds]
        if kind == kinds[0]:
            print_header("kind", "logs", *COUNTS, *MEANS)
        counts = (sum(row.get(name, 0) for row in rows) for name in COUNTS)
        means = (mean_of([row[name] for row in rows if name in row]) for name in MEANS)
        print_row(kind, len(rows), *counts, *means)


def mean_of(column):
    """With the half-width of its 95% interval."""
    return (
        f"{np.mean(column):.3g} ± {2 * np.std(column) / len(column) ** 0.5:.2g}" if column else ""
    )


def continuous(seeds=range(12)):
    """`fit` and then `search`, where a step costs 5 times the squared distance from the best
    action. The log takes that action, or one that is out by 0.3 with noise of ±0.5."""
    print_header("log", "logs", "the log's cost", "the plan's cost", "its worst")
    rules = (
        lambda x: x[:, :1],
        lambda x: np.sin(3 * x[:, :1]),
        lambda x: np.tanh(x.sum(1))[:, None],
    )
    for name, offset, noise in ("a rule", 0, 0), ("a wrong rule with noise", 0.3, 0.5):
        costs = []
        for seed in seeds:
            rng, best, size = np.random.default_rng(seed), rules[seed % 3], (1, 4)[seed % 2]
            x = rng.uniform(-1, 1, (2001, size)).astype(np.float32)
            actions = best(x[:-1]) + offset + rng.uniform(-noise, noise, (2000, 1))
            logged = 5 * np.square(actions - best(x[:-1]))[:, 0]
            steps = x[:-1], actions, x[:-1, 0] - logged, x[1:]
            sizes = {"num_actions": 1, "bounds": [(-2, 2)], "discount": 0.9, "is_offline": True}
            model = NeuralModel(4, max_steps=2000).fit(Transitions(*steps, **sizes), MLELoss())
            agent = planners.search(model, settings=planners.SearchSettings(backups=50)).agent
            x = rng.uniform(-1, 1, (256, size)).astype(np.float32)
            costs.append(
                (logged.mean(), 5 * np.square(sampled_actions(agent, x, 0) - best(x)).mean())
            )
        figures = *np.mean(costs, 0), np.max(costs, 0)[1]
        print_row(name, len(costs), *(f"{each:.3f}" for each in figures))


def sepsis():
    task = known.icu_sepsis()
    print(f"\nThe clinicians truly earn {task.value():.3f}.")
    print_header("seed", "min visits", "truth", "held out", "low", "high", "in-sample", "CPU time")
    for seed in range(5):
        log, began = task.log(20_000, np.random.default_rng(seed)), time.process_time()
        chosen = planners.improve(log, seed=seed).chosen
        seconds, truth = time.process_time() - began, task.value(chosen.agent)
        values = truth, chosen.held_out_value, chosen.low, chosen.high, chosen.in_sample_value
        print_row(seed, chosen.min_visits, *(f"{x:.3f}" for x in values), f"{seconds:.0f} s")


def time_large_log(index):
    rng, improve = np.random.default_rng(0), planners.improve  # Its import is not timed.
    logs = [
        known.scattered_rows(20_000, 1_000, rng),
        known.scattered_rows(200_000, 10_000, rng),
        known.thermostat(rng, 50, "slanted", 0.5).log(2500, rng),
    ]
    began = time.process_time()
    improve(logs[index])
    print(f"{time.process_time() - began:.1f} s", end="")


def scale():
    print_header("log", "CPU time", "peak memory")
    names = "20,000 rows of 1,000 states", "200,000 rows of 10,000 states"
    for index, name in enumerate([*names, "50,000 rows of 50 coordinates"]):
        program = f"import improve_honesty; improve_honesty.time_large_log({index})"
        cost = cost_of("-W", "ignore", "-c", program, cwd=Path(__file__).parent)
        print_row(name, cost.output, f"{cost.gigabytes:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--logs", type=int, default=42)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--store", type=Path)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if other := {"sepsis": sepsis, "scale": scale, "continuous": continuous}.get(given.kinds[0]):
        other()
    else:
        honesty(given.kinds, range(given.first_seed, given.first_seed + given.logs), given.store)
