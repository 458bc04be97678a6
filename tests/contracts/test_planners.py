"""Every planner in the catalog finds the probe's best policy in a fitted model."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from vemodels import LowRankModel, MLELoss
from vemodels._support.progress import silent
from vemodels.environments import evaluate
from vemodels.environments.task import open_task
from vemodels.experiments import learn, parts
from vemodels.planners import FVISettings, fvi
from vemodels.planners.planned import plan_with

pytestmark = pytest.mark.slow

# Smaller budgets, for speed. A planner that is not here runs with its defaults.
KEYS = {"dqn": ",width=8,steps=8192,learning_rate=0.01,target_every=256,epsilon=0.5"}
KEYS |= dict.fromkeys(["fvi", "search", "tree"], ",backups=25,width=16,learning_rate=0.02")
CASES = [(kind, name) for name, part in parts.PLANNERS.items() for kind in part.models]


def plan(probe, kind, name):
    task = open_task(getattr(probe, kind))
    is_table = kind == "tabular"
    model = LowRankModel(2).fit(probe.data[kind], MLELoss()) if is_table else probe.model(kind)
    planner = parts.choose(
        "planner", SimpleNamespace(planner=name + KEYS.get(name, "")), kind, task
    )
    offers = {"task": task, "features": np.eye(3), "seed": 0, "progress": silent}
    offers |= {"data": None, "discount": task.discount, "start": None}
    return planner.make({key: lambda value=value: value for key, value in offers.items()}, model)


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_the_agent_earns_the_optimum(probe, kind, name):
    scored = evaluate(getattr(probe, kind), plan(probe, kind, name).agent, 5)
    assert (scored.mean_return, scored.discounted_value) == pytest.approx((4, 2))


def test_dqn_learns_the_known_values_in_a_fitted_model(probe):
    learned = plan(probe, "neural", "dqn").agent.q_values(np.eye(3)[:2])
    np.testing.assert_allclose(learned, probe.action_values, atol=0.1)


def test_fvi_learns_the_known_values_in_a_fitted_model(probe):
    learned = fvi(
        probe.model("neural"), settings=FVISettings(backups=25, width=16, learning_rate=0.02)
    ).values(np.eye(3)[:2])
    np.testing.assert_allclose(learned, probe.action_values.max(1), atol=0.1)


class Untouchable(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (3,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, **_):
        raise PermissionError

    def step(self, action):
        raise PermissionError


def test_planning_takes_no_step_in_the_task(probe):
    given = {"task": open_task(Untouchable()), "data": None, "discount": 0.5, "seed": 0}

    def agent(name):
        planner = parts.choose("planner", SimpleNamespace(planner=name + KEYS[name]), "neural")
        return plan_with(planner.found, probe.model("neural"), progress=silent, **given).agent

    for name in "fvi", "search":
        assert agent(name).player()([1, 0, 0]) == 1
    with pytest.raises(PermissionError):  # The trap works.
        agent("dqn")


def test_dqn_learns_online_in_the_model_alone(probe):
    small = {"rounds": 2, "max_steps": 1500, "model_width": 16}
    player = learn(probe.neural, 400, planner="dqn" + KEYS["dqn"], **small).agent.player()
    assert (player([1, 0, 0]), player([0, 1, 0])) == (1, 0)
