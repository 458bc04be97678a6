"""Solving maps exactly: planning_speed.py [CHECKOUT].

It times `solve` as a whole process, beside another checkout's if one is given. Then it times the
planner alone, beside pymdptoolbox and QuantEcon's DiscreteDP, which the `bench` extra installs.
"""

import json
import os
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from maps import write_map
from measure import cost_of, print_header, print_row

from vemodels.environments import load
from vemodels.planners import value_iteration


def whole_command(path, checkout):
    os.environ["PYTHONPATH"] = str(checkout)
    cost = cost_of("-P", "-m", "vemodels", "solve", path, "--json")
    value = json.loads(cost.output)[0]["optimal_mean_value"]
    return f"{cost.cpu_seconds:.1f} s, {cost.gigabytes:.2f} GB, {value:.10f}"


def toolbox(mdp):
    from mdptoolbox.mdp import PolicyIteration

    dense = mdp.transitions.toarray().reshape(mdp.num_actions, mdp.num_states, -1)
    solver = PolicyIteration(dense, mdp.rewards.T, mdp.discount, max_iter=50)
    solver.run()
    return np.array(solver.V)


def quantecon(mdp):
    from quantecon.markov import DiscreteDP

    actions, states = np.indices(mdp.rewards.shape).reshape(2, -1)
    problem = DiscreteDP(mdp.rewards.ravel(), mdp.transitions, mdp.discount, states, actions)
    return problem.solve("modified_policy_iteration", epsilon=1e-9, max_iter=100_000).v


def timed(solve, mdp):
    began = time.process_time()
    values = solve(mdp)
    return f"{time.process_time() - began:.2f} s, {values.mean():.8f}"


with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
    path, checkouts = (
        Path(folder) / "large.map",
        [Path(__file__).resolve().parents[1], *sys.argv[1:]],
    )
    print_header("states", "`solve`: CPU time, memory, mean value", *sys.argv[1:])
    for size in 100_000, 1_000_000:
        states = write_map(path, size)
        print_row(f"{states:,}", *(whole_command(path, checkout) for checkout in checkouts))

    print_header("states", "`value_iteration`", "DiscreteDP", "pymdptoolbox")
    quantecon(load("four-rooms").mdp)  # Numba compiles.
    for size in 2_000, 25_000, 250_000:
        states, mdp = write_map(path, size), load(path).mdp
        ours = timed(lambda mdp: value_iteration(mdp).values, mdp)
        dense = timed(toolbox, mdp) if states < 5_000 else "too large"
        print_row(f"{states:,}", ours, timed(quantecon, mdp), dense)
