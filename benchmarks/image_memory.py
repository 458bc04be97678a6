"""The peak memory of collecting 100,000 images of 64 × 64 × 3, and the time to sample them."""

import sys
from timeit import timeit

import gymnasium
import numpy as np
from measure import cost_of, print_header, print_row

from vemodels.environments import collect

STEPS, SHAPE = 100_000, (64, 64, 3)


class Flicker(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, SHAPE, np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._image(), {}

    def step(self, action):
        return self._image(), 0.0, False, False, {}

    def _image(self):
        return np.full(SHAPE, self.np_random.integers(256), np.uint8)


def collect_and_sample(length):
    data = collect(gymnasium.wrappers.TimeLimit(Flicker(), length), STEPS)
    rows = np.random.default_rng(0).integers(STEPS, size=(64, 4))
    print(f"{timeit(lambda: data.observed(rows), number=100) * 10:.2f} ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        collect_and_sample(int(sys.argv[1]))
    else:
        print(f"The frames take {STEPS * np.prod(SHAPE) / 1e9:.2f} GB.")
        print_header("steps an episode", "peak memory", "CPU time", "64 windows of 4 images")
        for length in 1000, 10:
            cost = cost_of(__file__, length)
            cells = f"{cost.gigabytes:.2f} GB", f"{cost.cpu_seconds:.1f} s", cost.output.strip()
            print_row(length, *cells)
