"""A Minari data set gives the spaces and the steps that its live task gives."""

import warnings

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from vemodels.data.transitions import logged_spaces
from vemodels.environments import read_log
from vemodels.environments.rollout import Stepper

pytestmark = pytest.mark.filterwarnings("ignore::vemodels.errors.VemodelsWarning")

IMAGE, VECTOR = Box(0, 255, (32, 32, 3), np.uint8), Box(-1, 1, (3,))
SPACES = {
    "an image": (IMAGE, Discrete(2)),
    "a Dict of an image and a vector": (Dict(camera=IMAGE, arm=VECTOR), VECTOR),
    "a Tuple of an image and a vector": (Tuple([IMAGE, VECTOR]), MultiBinary(2)),
    "a Tuple of a vector and a choice": (Tuple([VECTOR, Discrete(4)]), Discrete(3, start=1)),
    "nested parts": (Dict(x9=VECTOR, x10=Tuple([MultiDiscrete([2, 3])])), MultiDiscrete([2, 3])),
    "text": (Dict(mission=Text(5, charset="abc"), place=VECTOR), Discrete(2)),
    "a table": (Tuple([Discrete(3, start=1), Discrete(5)]), Discrete(3, start=-1)),
}


class Showing(gymnasium.Env):
    """Random observations. Images are flat grey, which JPEG keeps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.shown = observation_space, action_space, []

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        def grey(part):
            return np.full_like(part, 40 * len(self.shown)) if np.ndim(part) == 3 else part

        self.shown.append(jax.tree.map(grey, self.observation_space.sample()))
        return self.shown[-1], 1.0, len(self.shown) == 4, False, {}


@pytest.mark.parametrize("name", SPACES)
def test_the_log_is_as_the_live_task_gives_it(name, tmp_path, monkeypatch):
    minari, task = pytest.importorskip("minari"), Showing(*SPACES[name])
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    actions = [task.action_space.sample() for _ in range(3)]
    with warnings.catch_warnings(action="ignore"):
        env = minari.DataCollector(task, data_format="hdf5")
        env.reset(seed=0)
        for action in actions:
            env.step(action)
        env.create_dataset("ours/log-v0")
    data, live = read_log(tmp_path / "ours" / "log-v0"), Stepper(task)
    assert data.spaces == logged_spaces(live.spaces)
    assert np.array_equal(list(map(data.spaces.decode, data.actions)), actions)
    seen = jax.tree.map(lambda *parts: np.stack(parts), *map(live.encode, task.shown[1:4]))
    jax.tree.map(np.testing.assert_allclose, data.observed_next(), seen)
    flat = read_log(tmp_path / "ours" / "log-v0", states="vectors")
    expected = [gymnasium.spaces.flatten(task.observation_space, each) for each in task.shown[:3]]
    np.testing.assert_allclose(flat.states, expected)
