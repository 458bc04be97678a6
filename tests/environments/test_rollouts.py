import gymnasium
import numpy as np
import pytest

from vemodels import InputError, Spaces, VemodelsWarning
from vemodels.environments import CartPole, FourRooms, catalog, collect, evaluate
from vemodels.environments.task import open_task
from vemodels.experiments.stages.tasks import score
from vemodels.planners.dqn.q_learning import QPolicy
from vemodels.policies import UniformPolicy


@pytest.mark.parametrize("make", [CartPole, lambda: gymnasium.make("Pendulum-v1")])
def test_random_actions_are_held(make):
    actions = collect(make(), 400, hold=4).actions.reshape(100, 4, -1)
    assert (actions == actions[:, :1]).all()
    assert len(np.unique(actions)) > 2


@pytest.mark.slow
def test_varied_holds_reach_the_flag_that_fresh_actions_never_do():
    fresh, held = (collect(gymnasium.make("MountainCar-v0"), 15_000, hold=h) for h in (1, "varied"))
    assert held.terminated.sum() > 0 == fresh.terminated.sum()
    with pytest.raises(InputError, match="Leave out hold"):
        collect(FourRooms(), 10, hold=2)


@pytest.mark.slow
def test_copies_side_by_side_score_as_one_environment_does():
    """The policy has a carry, and its episodes differ in length."""
    hidden = {"w": np.array([[0.0], [0], [1], [0]]), "b": np.zeros(1)}
    params = {"hidden": hidden, "output": {"w": np.array([[-1.0, 1]]), "b": np.zeros(2)}}
    policy = QPolicy(spaces=Spaces(4, 2, True), params=params, hold=3)
    tasks = catalog.open_named("gym:CartPole-v1"), gymnasium.make("CartPole-v1")
    together, alone = (evaluate(task, policy, 203) for task in tasks)
    assert together.returns.min() > 0
    assert together.mean_return == pytest.approx(alone.mean_return, abs=2 * alone.interval)
    assert evaluate(tasks[0], policy, 203).returns.tolist() == together.returns.tolist()


@pytest.mark.parametrize("bounds", [(50.0, 100.0), (-2.0, 2.1), (-3.0, 0.0)])
def test_only_bounds_that_reach_outside_the_tasks_are_refused(bounds):
    def played(bounds):
        policy = UniformPolicy(spaces=Spaces(3, 1, True, (bounds,)))
        return evaluate(gymnasium.make("Pendulum-v1", max_episode_steps=2), policy, 1)

    with pytest.raises(InputError, match="but the task has actions from -2 to 2"):
        played(bounds)
    assert played((-1.9, 2.0000001)).mean_return < 0


def test_the_note_on_a_time_limit_gives_the_length_of_a_task_that_truncates_itself():
    class Short(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            return *self.env.step(action)[:3], self.steps % 20 == 0, {}

    task = open_task(Short(gymnasium.make("MountainCar-v0").unwrapped))
    with pytest.warns(VemodelsWarning, match="after 20 steps"):
        score(task, lambda _: 0, 2, seed=0, progress=lambda *_: None)
