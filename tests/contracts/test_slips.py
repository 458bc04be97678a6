"""A wrong kind of object, given to a public entry point, is named and never half used."""

import inspect

import numpy as np
import pytest

import vemodels
from vemodels import (
    InputError,
    LowRankModel,
    Memory,
    MLELoss,
    NeuralModel,
    environments,
    experiments,
    gvd,
    markov,
    memories,
    planners,
)
from vemodels.environments import TMaze, collect, tabular_dynamics

MAZE = TMaze(1)
DATA = collect(MAZE.mdp, 200)
MODEL = LowRankModel("full").fit(DATA, MLELoss())
VECTORS = tabular_dynamics(MAZE)
POMDP = {"pomdp": MAZE.pomdp}
MEMORY = Memory.blank(MAZE.pomdp)


def sweep(command, out, workers):
    return experiments.sweep(command, out=out, workers=workers)


# Each entry point, with good arguments. The test spoils one at a time.
CALLS = [
    (LowRankModel(2).fit, {"data": DATA, "loss": MLELoss()}),
    (NeuralModel(2).fit, {"data": collect(VECTORS, 50), "loss": MLELoss()}),
    (vemodels.polytope_basis, {"mdp": MAZE.mdp, "size": 2}),
    (vemodels.improvement_basis, {"mdp": MAZE.mdp}),
    (vemodels.kmeans_basis, {"coordinates": np.eye(3), "size": 2}),
    (vemodels.assess, {"model": MODEL, "data": DATA, "values": "log", "horizons": [1]}),
    (vemodels.select_model, {"candidates": [lambda _: MODEL], "data": DATA, "horizon": 1}),
    (vemodels.save, {"thing": MODEL, "path": "model"}),
    (vemodels.load, {"path": "model"}),
    (DATA.join, {"later": DATA}),
    (environments.collect, {"env": MAZE, "steps": 9, "memory": MEMORY}),
    (environments.evaluate, {"env": MAZE, "policy": lambda _: 0}),
    (environments.as_task, {"env": MAZE}),
    (environments.load, {"name": "catch"}),
    (environments.read_pomdp, {"path": "task.pomdp"}),
    (environments.read_log, {"path": "log.csv"}),
    (environments.write_log, {"data": DATA, "path": "log.csv"}),
    (environments.hide_coordinates, {"env": VECTORS, "coordinates": [0]}),
    (environments.tabular_dynamics, {"task": MAZE}),
    (environments.TabularEnv, {"mdp": MAZE.mdp}),
    (environments.POMDPEnv, POMDP),
    (environments.GridWorld, {"drawing": ".G"}),
    (planners.value_iteration, {"model": MODEL}),
    (planners.lstd_policy_iteration, {"model": MODEL, "features": np.eye(DATA.num_states)}),
    (planners.point_based_value_iteration, POMDP),
    (planners.double_dqn, {"env": VECTORS, "model": None, "settings": planners.DQNSettings()}),
    (planners.recurrent_ppo, {"env": VECTORS, "settings": planners.PPOSettings()}),
    (planners.fvi, {"model": None}),
    (planners.search, {"model": None}),
    (planners.improve, {"data": DATA, "min_visits": 5, "models": None, "seed": 0}),
    (planners.fitted_q, {"data": collect(VECTORS, 50)}),
    (markov.markov_test, {"data": DATA, "memory": None, "seed": 0}),
    (markov.learn_memory_from_log, {"data": DATA, "states": 2}),
    (memories.remember, {"data": DATA, "memory": memories.LastAction()}),
    (environments.with_memory, {"env": MAZE, "memory": MEMORY}),
    (environments.with_memory(MAZE, MEMORY)[1].attach, {"policy": None}),
    (environments.with_distractors, {"env": VECTORS, "distractors": 2}),
    (vemodels.importances, {"data": collect(VECTORS, 50)}),
    (sweep, {"command": "solve", "out": None, "workers": 1}),
    (experiments.Results.load, {"folder": "results"}),
    (gvd.learn_memory, POMDP | {"states": 2, "settings": gvd.MemorySettings()}),
    (gvd.ClosedLoop, POMDP | {"policy": np.zeros(5, int), "memory": MEMORY}),
    (gvd.model_discrepancy, {"task": MAZE.mdp, "model": MODEL}),
    (gvd.augment, POMDP | {"memory": MEMORY}),
    (gvd.show_rewards, POMDP),
    (gvd.random_policy, POMDP),
    (gvd.draw_discounts, POMDP),
]
CASES = [(call, given, name) for call, given in CALLS for name in given]


@pytest.mark.parametrize(
    ("call", "given", "name"), CASES, ids=[f"{c.__qualname__}-{name}" for c, _, name in CASES]
)
def test_a_slip_names_its_argument(call, given, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slip = MODEL if isinstance(given[name], vemodels.Transitions) else DATA
    takes_many = inspect.signature(call).parameters[name].kind == inspect.Parameter.VAR_POSITIONAL
    with pytest.raises(InputError, match=f"(?i){name}"):
        call(slip) if takes_many else call(**given | {name: slip})
