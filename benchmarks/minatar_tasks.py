"""MinAtar's games, which are under the GPL and so only for benchmarks: `pip install minatar`."""

import gymnasium
import minatar.gym


def breakout() -> gymnasium.Env:
    if "MinAtar/Breakout-v1" not in gymnasium.registry:
        minatar.gym.register_envs()
    return gymnasium.make("MinAtar/Breakout-v1")
